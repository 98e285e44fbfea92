"""oneDNN's part in an export. The templates mirror the calls of `problem.py` and `plan.py`."""

import os
from collections.abc import Sequence
from typing import NamedTuple

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType, Op
from convfuzz.records.environment import Environment
from convfuzz.records.plan import plan_of
from convfuzz.targets.onednn import api
from convfuzz.targets.onednn.problem import ARGS, TENSORS, TYPES, Request, Variant
from convfuzz.targets.onednn.reproducer.benchdnn import benchdnn_line
from convfuzz.targets.pytorch.reproducer import PlainTorch
from convfuzz.targets.reproducer import Fields, Name, Reproducer, Toolchain

_CONSTANTS = {
    **{f"dnnl_{each.name.lower()}": int(each) for kind in (api.PropKind, api.AlgKind) for each in kind},
    **{f"dnnl_{each.name.lower()}": int(each) for each in api.DataType if each},
    **{f"dnnl_query_{each.name.lower()}": int(each) for each in api.Query},
    **{f"DNNL_ARG_{each.name}": int(each) for each in api.Arg},
    "dnnl_out_of_memory": int(api.Status.OUT_OF_MEMORY),
    "dnnl_format_tag_any": api.FORMAT_TAG_ANY,
    "dnnl_scratchpad_mode_user": api.SCRATCHPAD_MODE_USER,
}
_PASSES = {Op.FWD: "forward", Op.DGRAD: "backward_data", Op.WGRAD: "backward_weights"}


class _Primitive(NamedTuple):
    kind: str
    direction: str
    args: dict[str, str]
    """The argument that takes each tensor, in the order in which the descriptor takes them."""
    written: str

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.direction}"


class OneDnnReproducer(Reproducer):
    title = "oneDNN"
    needs = "NumPy and oneDNN 3"
    toolchain = Toolchain(
        ("g++",),
        "libdnnl.so.3",
        "oneapi/dnnl/dnnl.hpp",
        "dnnl_data_type_t",
        "DNNL_LIBRARY",
        link=("-ldl",),
        headers_hint="pip install onednn-devel-cpu-gomp has those of oneDNN 3.2",
    )
    constants = _CONSTANTS
    log_variables = (("ONEDNN_VERBOSE", "2"),)
    framework = PlainTorch(on_gpu=False)

    def type_code(self, dtype: DType) -> Name:
        return Name(f"dnnl_{TYPES[dtype].name.lower()}")

    def context(self, cases: Sequence[Case]) -> Fields:
        forward = [case for case in cases if _request(case).op(case) is Op.FWD]
        return {
            "primitives": list({each.name: each for each in map(_primitive, cases)}.values()),
            "deconv": any(_request(case).deconv for case in cases),
            "asks_determinism": any(_request(case).deterministic for case in cases),
            "grouped": any(case.groups > 1 for case in cases),
            "int8": any(case.dtype.integer for case in cases),
            "winograd": any("wino" in plan_of(case).engine for case in cases),
            "scaled_after": any((c.alpha, c.beta) != (1, 0) for c in cases if c not in forward),
            "scaled_inside": any(case.alpha != 1 and not case.dtype.integer for case in forward),
            "summed": any(case.beta for case in forward),
        }

    def fields(self, case: Case, cases: Sequence[Case]) -> Fields:
        plan, request, used = plan_of(case), _request(case), self.context(cases)
        count = next((int(word) for word in plan.settings if word.isdigit() and len(word) < 4), 1)
        fields: Fields = {"implementation": plan.engine, "any_format": "".join(_variant(case).value)}
        fields |= {"primitive": _primitive(case).name} if len(used["primitives"]) > 1 else {}
        fields |= {"skip": count - 1, "threads": case.threads}
        fields |= {"pad_right": request.pad_after(case)} if used["deconv"] else {}
        return fields | ({"deterministic": request.deterministic} if used["asks_determinism"] else {})

    def plan_words(self, case: Case) -> str:
        tensors, request = ", ".join(_variant(case).value), _request(case)
        layouts = f"format `any` for {tensors}" if tensors else "every tensor in the layout above"
        deconv = (
            f" of `{_primitive(case).name}`, whose source is y and whose destination is x" * request.deconv
        )
        attribute = ", and the `deterministic` attribute" * request.deterministic
        return f"the implementation `{plan_of(case).engine}`{deconv}, with {layouts}{attribute}"

    def variables(self, environment: Environment) -> dict[str, str]:
        """A newer CPU has other implementations, unless oneDNN is held to the same instructions."""
        limit = os.environ.get("ONEDNN_MAX_CPU_ISA") or "AVX2" * environment.device.endswith("(avx2)")
        return {"ONEDNN_MAX_CPU_ISA": limit} if limit.replace("_", "").isalnum() else {}

    def own_command(self, case: Case) -> str:
        return benchdnn_line(case, _request(case), _variant(case))

    def log(self, output: str) -> list[str]:
        """Its version, the CPU's instructions, and the convolution, as created: a crash shows that too."""
        lines = [line for line in output.splitlines() if line.startswith("onednn_verbose,")]
        calls = {line.rpartition(",")[0]: line for line in lines if "convolution," in line}
        return [*(line for line in lines if ",info," in line and "template" not in line), *calls.values()]


def _request(case: Case) -> Request:
    return Request(*(name in plan_of(case).settings for name in Request._fields))


def _variant(case: Case) -> Variant:
    return next((each for each in Variant if each.name.lower() in plan_of(case).settings), Variant.WEIGHTS)


def _primitive(case: Case) -> _Primitive:
    request = _request(case)
    args = {str(request.role(role)): ARGS[request.op(case)][role].name for role in TENSORS}
    return _Primitive(
        "de" * request.deconv + "convolution", _PASSES[request.op(case)], args, str(case.result)
    )
