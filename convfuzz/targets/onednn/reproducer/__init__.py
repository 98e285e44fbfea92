"""oneDNN's part in an export. The templates mirror the calls of `problem.py` and `plan.py`."""

from collections.abc import Sequence
from typing import NamedTuple

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType, Op, Role
from convfuzz.records.environment import Environment
from convfuzz.records.finding import Finding
from convfuzz.records.plan import plan_of
from convfuzz.targets.filing import Culprit, NamedTensor, PublicReport
from convfuzz.targets.onednn import api
from convfuzz.targets.onednn.problem import ARGS, TENSORS, TYPES, Request, Variant
from convfuzz.targets.onednn.reproducer import upstream
from convfuzz.targets.onednn.reproducer.benchdnn import benchdnn_line, weights
from convfuzz.targets.pytorch.reproducer import PlainTorch
from convfuzz.targets.reproducer import Fields, Name, Reproducer, Step, Toolchain

_CONSTANTS = {
    **{f"dnnl_{each.name.lower()}": int(each) for kind in (api.PropKind, api.AlgKind) for each in kind},
    **{f"dnnl_{each.name.lower()}": int(each) for each in api.DataType if each},
    **{f"dnnl_query_{each.name.lower()}": int(each) for each in api.Query},
    **{f"DNNL_ARG_{each.name}": int(each) for each in api.Arg},
    "dnnl_out_of_memory": int(api.Status.OUT_OF_MEMORY),
    "dnnl_format_tag_any": api.FORMAT_TAG_ANY,
    "dnnl_scratchpad_mode_user": api.SCRATCHPAD_MODE_USER,
    # Only the program that runs the reorders alone asks how a layout is made.
    "dnnl_blocked": 2,
    "dnnl_query_strides": 14,
    "dnnl_query_ndims_s32": 256,
    "dnnl_query_dims": 257,
    "dnnl_query_padded_dims": 260,
    "dnnl_query_format_kind": 262,
    "dnnl_query_inner_nblks_s32": 263,
    "dnnl_query_inner_blks": 264,
    "dnnl_query_inner_idxs": 265,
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
    tracker = upstream.TRACKER
    step = Step("repro_reorder.py", upstream.REORDER)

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

    def operation(self, case: Case) -> str:
        primitive = _primitive(case)
        types = [TYPES[case.placements[Role(role)].dtype].name.lower() for role in primitive.args]
        named = ":".join(types) if len(set(types)) > 1 else types[0]
        named = f"int8 ({':'.join(types)})" if case.dtype.integer else named
        return f"{named} {primitive.kind} {primitive.direction}"

    def tensor(self, case: Case, role: Role) -> NamedTensor:
        named = super().tensor(case, role)._replace(name=_primitive(case).args.get(role, role).lower())
        if role is not Role.W:
            return named
        shape, strides = weights(case, _request(case))
        return named._replace(shape=shape, strides=strides)

    def plan_words(self, case: Case) -> str:
        tensors = ", ".join(self.tensor(case, role).name for role in _variant(case).value)
        layouts = f"format `any` for {tensors}" if tensors else "every tensor in the layout above"
        attribute = ", and the `deterministic` attribute" * _request(case).deterministic
        implementation = f"the implementation `{plan_of(case).engine}` of `{_primitive(case).name}`"
        return f"{implementation}, with {layouts}{attribute}"

    def variables(self, environment: Environment) -> dict[str, str]:
        """A newer CPU has other implementations, unless oneDNN is held to the same instructions."""
        limit = environment.versions.get("isa", "").upper() or "AVX2" * environment.device.endswith("(avx2)")
        return {"ONEDNN_MAX_CPU_ISA": limit} if limit.replace("_", "").isalnum() else {}

    def own_command(self, case: Case) -> str:
        return benchdnn_line(case, _request(case), _variant(case))

    def log(self, output: str) -> list[str]:
        """Its version, the CPU's instructions, and the primitives, as created: a crash shows that too."""
        lines = [line for line in output.splitlines() if line.startswith("onednn_verbose,")]
        calls = {
            line.rpartition(",")[0]: line for line in lines if "convolution," in line or ",reorder," in line
        }
        return [*(line for line in lines if ",info," in line and "template" not in line), *calls.values()]

    def environment(self, about: Environment, log: Sequence[str]) -> dict[str, str]:
        return upstream.environment(about, log)

    def public_reports(self, finding: Finding, culprit: Culprit | None) -> Sequence[PublicReport]:
        return upstream.public_reports(finding, culprit)


def _request(case: Case) -> Request:
    """A death while plans are listed names none. What only the deconvolution takes was then asked of that."""
    named = Request(*(name in plan_of(case).settings for name in Request._fields))
    return named if named.takes(case) else named._replace(deconv=True)


def _variant(case: Case) -> Variant:
    return next((each for each in Variant if each.name.lower() in plan_of(case).settings), Variant.WEIGHTS)


def _primitive(case: Case) -> _Primitive:
    request = _request(case)
    args = {str(request.role(role)): ARGS[request.op(case)][role].name for role in TENSORS}
    return _Primitive(
        "de" * request.deconv + "convolution", _PASSES[request.op(case)], args, str(case.result)
    )
