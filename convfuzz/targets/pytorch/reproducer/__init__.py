"""PyTorch's part in an export: as a target, and as the framework that calls cuDNN and oneDNN."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from convfuzz.case.case import Case
from convfuzz.case.formats import FORMATS
from convfuzz.case.kinds import FLOATS, DType, Layout, Op, Role
from convfuzz.case.quantization import SCALES, ZEROS
from convfuzz.records.finding import Finding
from convfuzz.records.plan import Plan, plan_of
from convfuzz.records.run import Run
from convfuzz.targets import cublas
from convfuzz.targets.filing import Culprit, NamedTensor, PublicReport
from convfuzz.targets.pytorch.invocation import PLAIN, Invocation
from convfuzz.targets.reproducer import Fields, Framework, Name, Reproducer

# The script's reference is PyTorch's own float64 convolution on the CPU, which takes seconds beyond this.
_MOST_WORK = 10**9
_MOST_ELEMENTS = 2**24
_SWITCHES: dict[tuple[str, ...], str] = {
    ("no-tf32",): "allow_tf32 = False",
    ("deterministic",): "deterministic = True",
}


class PlainTorch(Framework):
    name = "PyTorch"
    file = "repro_pytorch.py"
    template = Path(__file__).with_name("script.py.j2").read_text()

    def __init__(self, on_gpu: bool) -> None:
        self.target = "torch-cuda" if on_gpu else "torch"
        self.backend = "cudnn" if on_gpu else "mkldnn"

    def plain(self, case: Case) -> Case | None:
        if case.dtype not in FLOATS or case.out is not case.dtype or case.work > _MOST_WORK:
            return None
        padding = tuple(map(max, case.pad_before, case.pad_after))
        layout = Layout.NHWC if case.layout is Layout.NHWC and case.rank > 1 else Layout.NCHW
        kept = {name: getattr(case, name) for name in ("stride", "dilation", "groups", "dtype", "threads")}
        made = Case(case.op, case.x, case.w, pad_before=padding, layout=layout, **kept)
        return made if max(each.size for each in made.placements.values()) <= _MOST_ELEMENTS else None

    def default(self, runs: Iterable[Run]) -> Run | None:
        return next((run for run in runs if run.rank == 0 and not _transposes(run.plan)), None)

    def switches(self, passing: Iterable[Run]) -> list[str]:
        switches = (
            _SWITCHES.get(run.plan.settings) if run.engine.startswith(self.backend) else "enabled = False"
            for run in passing
            if not _transposes(run.plan)
        )
        return [f"torch.backends.{self.backend}.{switch}" for switch in dict.fromkeys(switches) if switch]


class TorchReproducer(Reproducer):
    title = "PyTorch"
    needs = "NumPy and PyTorch"
    framework: PlainTorch
    tracker = "https://github.com/pytorch/pytorch/issues/new?template=bug-report.yml"
    environment_module = "torch.utils.collect_env"

    def __init__(self, on_gpu: bool) -> None:
        self.framework, self._on_gpu = PlainTorch(on_gpu), on_gpu

    def type_code(self, dtype: DType) -> Name:
        return Name(f"torch.{FORMATS[dtype].numpy}")

    def context(self, cases: Sequence[Case]) -> Fields:
        return {
            "uneven": any(case.pad_before != case.pad_after for case in cases),
            "depthwise": any("depthwise" in plan_of(case).settings for case in cases),
            "invoked": any(Invocation.of(plan_of(case)) != PLAIN for case in cases),
            "integers": any(case.dtype.integer for case in cases),
            "floats": not all(case.dtype.integer for case in cases),
            "scaled": any((case.alpha, case.beta) != (1, 0) for case in cases),
        }

    def fields(self, case: Case, cases: Sequence[Case]) -> Fields:
        used = self.context(cases)
        fields = self._switches(case) if used["floats"] else {}
        if used["invoked"]:
            invocation = Invocation.of(plan_of(case))
            fields |= {"mask": tuple(invocation.mask(case)), "weight_strides": invocation.weight_strides}
            fields |= {"operator": invocation.operator}
        if used["integers"]:
            fields |= {name: getattr(case, name) for name in (*SCALES, *ZEROS)}
            fields |= {"engine": case.plan or "x86", "threads": case.threads}
        return fields

    def _switches(self, case: Case) -> Fields:
        plan = Plan(case.plan or self.framework.backend)
        # Some backends are picked whether or not the library is enabled; all of those are without it.
        fields: Fields = {"library": plan.engine.startswith(self.framework.backend)}
        fields["transposed"] = _transposes(plan)
        fields["deterministic"] = "deterministic" in plan.settings
        if self._on_gpu:
            return fields | {
                "benchmark": "benchmark" in plan.settings,
                "tf32": "no-tf32" not in plan.settings,
            }
        return fields | {"nnpack": plan.engine.startswith("nnpack"), "threads": case.threads}

    def operation(self, case: Case) -> str:
        function = f"conv{'_transpose' * _is_transposed(case)}{case.rank}d"
        if case.dtype.integer:
            return f"quantized {function}"
        result = self.tensor(case, case.result).name
        return f"{FORMATS[case.dtype].numpy} {function}" + f" backward ({result})" * (result != "output")

    def tensor(self, case: Case, role: Role) -> NamedTensor:
        source, forward = (Role.Y, Op.DGRAD) if _is_transposed(case) else (Role.X, Op.FWD)
        name = {source: "input", Role.W: "weight", Role.BIAS: "bias"}.get(role, "output")
        is_gradient = case.op is not forward and (name == "output" or role is case.result)
        return super().tensor(case, role)._replace(name="grad_" * is_gradient + name)

    def culprit(self, finding: Finding) -> Culprit | None:
        return cublas.culprit(finding)

    def public_reports(self, finding: Finding, culprit: Culprit | None) -> Sequence[PublicReport]:
        return cublas.public_reports(finding)

    def plan_words(self, case: Case) -> str:
        if not case.dtype.integer:
            return f"the backend `{case.plan}`"
        shifted = ", as `quint8`, with the input, the output and their zero points 128 higher"
        return f"the quantized engine `{case.plan}`" + shifted * (case.dtype is DType.I8)


def _is_transposed(case: Case) -> bool:
    return case.op is Op.DGRAD if case.dtype.integer else _transposes(plan_of(case))


def _transposes(plan: Plan) -> bool:
    return "transpose" in plan.engine
