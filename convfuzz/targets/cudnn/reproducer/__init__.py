"""cuDNN's part in an export. The templates mirror the calls of `graph.py`, `backend.py` and `legacy.py`."""

import re
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

from packaging.version import Version

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType, Fuse, Layout, Op
from convfuzz.errors import UserError
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.records.plan import plan_of
from convfuzz.targets import cublas
from convfuzz.targets.cudnn import constants
from convfuzz.targets.cudnn.fusion import Fusion, fusion, named_set, pointwise_type
from convfuzz.targets.cudnn.geometry import geometry, in_vectors
from convfuzz.targets.cudnn.knobs import named_variant, parse_name
from convfuzz.targets.cudnn.legacy import MATH_NAMES
from convfuzz.targets.cudnn.library import CUDA_OUT_OF_MEMORY, jit_variables
from convfuzz.targets.cudnn.reproducer.errata import errata
from convfuzz.targets.cudnn.reproducer.log import excerpt
from convfuzz.targets.cudnn.variants import Variant, vectorized
from convfuzz.targets.filing import Culprit, PublicReport
from convfuzz.targets.geometry import Geometry
from convfuzz.targets.pytorch.reproducer import PlainTorch
from convfuzz.targets.reproducer import Attachment, Fields, Name, Reproducer, Toolchain

_ALGORITHM = re.compile(r"algo(\d)")
_MATH_TYPES: dict[tuple[str, ...], IntEnum] = {(name,): math for math, name in MATH_NAMES.items()}
_MATH_TYPES[()] = constants.MathType.DEFAULT_MATH
# Each kind of constant: its name in the headers, and its C++ type.
_HEADER_NAMES = {
    constants.Status: ("CUDNN_STATUS_{}", "cudnnStatus_t"),
    constants.DataType: ("CUDNN_DATA_{}", "cudnnDataType_t"),
    constants.MathType: ("CUDNN_{}", "cudnnMathType_t"),
    constants.TensorFormat: ("CUDNN_TENSOR_{}", "cudnnTensorFormat_t"),
    constants.ConvolutionMode: ("CUDNN_{}", "cudnnConvolutionMode_t"),
    constants.ActivationMode: ("CUDNN_ACTIVATION_{}", "cudnnActivationMode_t"),
    constants.PointwiseMode: ("CUDNN_POINTWISE_{}", "cudnnPointwiseMode_t"),
    constants.ReorderType: ("CUDNN_{}", "cudnnReorderType_t"),
    constants.TensorReordering: ("CUDNN_TENSOR_REORDERING_{}", "cudnnBackendTensorReordering_t"),
    constants.HeurMode: ("CUDNN_HEUR_MODE_{}", "cudnnBackendHeurMode_t"),
}
_VARIANT_WORDS = {
    Variant.FAST: ", and `CUDNN_DATA_FAST_FLOAT_FOR_FP8`",
    Variant.INT8X4: ", on vectors of 4 channels, which the strides count",
    Variant.INT8X32: ", on vectors of 32 channels, which the strides count",
    Variant.REORDERED: ", on vectors of 32 channels, which the strides count, and a reordered filter",
}
_IN_TEMPLATE = {
    "version": "cuDNN backend",
    "build": "cuDNN build",
    "cublas": "cuBLAS",
    "cuda": "CUDA runtime",
    "driver": "CUDA driver",
}


class _Pass(NamedTuple):
    operation: str
    attribute: str
    ends: tuple[str, str, str]
    """Of the attributes for x, w and y."""
    call: str
    algo_type: str
    order: str
    """Of the tensors in the legacy call."""


_PASSES = {
    Op.FWD: _Pass("FORWARD", "FORWARD", ("X", "W", "Y"), "Forward", "Fwd", "xwy"),
    Op.DGRAD: _Pass("BACKWARD_DATA", "BWD_DATA", ("DX", "W", "DY"), "BackwardData", "BwdData", "wyx"),
    Op.WGRAD: _Pass("BACKWARD_FILTER", "BWD_FILTER", ("X", "DW", "DY"), "BackwardFilter", "BwdFilter", "xyw"),
}


def _named(member: IntEnum) -> Name:
    pattern, cpp_type = _HEADER_NAMES[type(member)]
    return Name(pattern.format(member.name), cpp_type)


_CONSTANTS = {_named(member).name: int(member) for kind in _HEADER_NAMES for member in kind}


class CudnnReproducer(Reproducer):
    title = "cuDNN"
    needs = "NumPy and cuDNN 9"
    toolchain = Toolchain(
        ("nvcc", "-x", "cu", "--extended-lambda"),
        "libcudnn.so.9",
        "cudnn.h",
        "cudnnDataType_t",
        "CUDNN_LIBRARY",
        loads_parts=True,
    )
    constants = _CONSTANTS
    aborts_if_incomplete = True
    log_variables = (("CUDNN_LOGLEVEL_DBG", "3"), ("CUDNN_LOGDEST_DBG", "stdout"))
    framework = PlainTorch(on_gpu=True)
    tracker = "https://github.com/NVIDIA/cudnn-frontend/issues/new?template=bug_report.yml"

    def type_code(self, dtype: DType) -> Name:
        return _named(constants.DATA_TYPES[dtype])

    def sizes(self, case: Case) -> Geometry:
        sizes, variant = geometry(case), named_variant(case.plan)
        lanes = dict.fromkeys(vectorized(case, variant), variant.lanes)
        packed = {role: in_vectors(sizes.shapes[role], variant.lanes)[1] for role in lanes}
        return sizes._replace(strides=sizes.strides | packed, lanes=lanes)

    def context(self, cases: Sequence[Case]) -> Fields:
        # Without a plan, the fault lies in listing the plans.
        unpinned = cases[0].plan is None
        engines = [parsed for case in cases if not unpinned and (parsed := _engine(case))]
        doubles = {case.dtype is DType.F64 for case in cases}
        return {
            "unpinned": unpinned,
            "graph": unpinned or bool(engines),
            "legacy": not unpinned and len(engines) < len(cases),
            "knobs": any(knobs for _, knobs in engines),
            "scalar": None if len(doubles) > 1 else "double" if True in doubles else "float",
            "alpha_in_add": any(_form(case).alpha_in_add for case in cases),
            "zeros": any(_form(case).adds_zeros(case) for case in cases),
            "reordered": any(named_variant(case.plan) is Variant.REORDERED for case in cases),
            "no_memory": ["ALLOC", *CUDA_OUT_OF_MEMORY],
            "passes": _PASSES,
            "Attr": constants.Attr.__members__,
            "Kind": constants.Descriptor.__members__,
            "Type": constants.Type.__members__,
        }

    def fields(self, case: Case, cases: Sequence[Case]) -> Fields:
        used, plan = self.context(cases), plan_of(case)
        engine, knobs = parse_name(plan) or (-1, None)
        variant, form = named_variant(plan), _form(case)
        fast = variant is Variant.FAST and _named(constants.DataType.FAST_FLOAT_FOR_FP8)
        fields: Fields = {
            "mode": _named(constants.MODES[case.mode]),
            "compute": fast or self.type_code(case.compute),
        }
        if used["graph"] and any(each.fuse is not Fuse.NONE for each in cases):
            fields |= {"sums": self.type_code(form.sums), "pointwise": self.type_code(pointwise_type(case))}
        optional = {
            "alpha_in_add": form.alpha_in_add,
            "reordered": variant is Variant.REORDERED,
            "zeros": case.placements[case.result].span_bytes * form.adds_zeros(case),
        }
        fields |= {name: value for name, value in optional.items() if used[name]}
        if used["graph"] and not used["unpinned"]:
            fields |= {"engine": engine} | ({"knobs": knobs or {}} if used["knobs"] else {})
        if used["legacy"]:
            algorithm, nhwc = _ALGORITHM.fullmatch(plan.engine), case.layout is Layout.NHWC
            fields["algo"] = int(algorithm[1]) if algorithm else -1
            fields["math"] = _named(_MATH_TYPES[plan.settings if algorithm else ()])
            fields["filter_format"] = _named(constants.TensorFormat["NHWC" if nhwc else "NCHW"])
        return fields

    def operation(self, case: Case) -> str:
        call = _PASSES[case.op].operation.lower().replace("_", " ")
        return f"{self.type_code(case.dtype).name} convolution {call}" + f" ({case.op})" * (
            case.op is not Op.FWD
        )

    def plan_words(self, case: Case) -> str:
        own = _PASSES[case.op]
        if not (parsed := _engine(case)):
            fields = self.fields(case, [case])
            call = "BiasActivationForward" if case.fuse is not Fuse.NONE else own.call
            return f"**algorithm {fields['algo']}** of `cudnnConvolution{call}`, with `{fields['math'].name}`"
        knobs = [
            f"`{constants.KNOB_NAMES.get(knob, str(knob)).upper()}` = {value}"
            for knob, value in (parsed[1] or {}).items()
        ]
        variant = _VARIANT_WORDS.get(named_variant(case.plan), "")
        graph = f"a graph of `CUDNN_BACKEND_OPERATION_CONVOLUTION_{own.operation}_DESCRIPTOR`"
        graph += " and pointwise operations" * (case.fuse is not Fuse.NONE)
        return f"**engine {parsed[0]}** for {graph}, with {', '.join(knobs) or 'no knob set'}{variant}"

    def variables(self, environment: Environment) -> dict[str, str]:
        if environment.versions.get("build") != "jit":
            return {}
        return jit_variables(Version(environment.version) >= Version("9.14"))

    def log(self, output: str) -> list[str]:
        return excerpt(output)

    def environment(self, about: Environment, log: Sequence[str]) -> dict[str, str]:
        named = {_IN_TEMPLATE.get(name, name): value for name, value in about.versions.items()}
        return {"cuDNN frontend": "none; the reproducers call the backend", **named, "GPU": about.device}

    def culprit(self, finding: Finding) -> Culprit | None:
        return cublas.culprit(finding)

    def public_reports(self, finding: Finding, culprit: Culprit | None) -> Sequence[PublicReport]:
        return cublas.public_reports(finding)

    def attachments(self, fault: Fault) -> list[Attachment]:
        return errata(fault)


def _form(case: Case) -> Fusion:
    return fusion(case, named_set(case.plan) if case.fuse is not Fuse.NONE else None)


def _engine(case: Case) -> tuple[int, dict[int, int] | None] | None:
    """Its index and knobs; None for an algorithm of the legacy API."""
    plan = plan_of(case)
    if not parse_name(plan) and not (_ALGORITHM.fullmatch(plan.engine) and plan.settings in _MATH_TYPES):
        raise UserError(f"{plan!r} is no plan of cuDNN, so no reproducer can pin it.")
    return parse_name(plan)
