"""Inductor as a runtime, for the convolutions among whose kernels its autotuner chooses."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from convfuzz.case.case import Case
from convfuzz.case.kinds import Op
from convfuzz.modelcheck.calls import Call, Remedy, Runtime
from convfuzz.modelcheck.pytorch.runtime import TorchRuntime, switch_code
from convfuzz.modelcheck.sandboxes import Sandboxes, TargetSetup
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict

_BACKEND_SWITCHES = {Op.FWD: "conv", Op.DGRAD: "conv_bwd_input", Op.WGRAD: "conv_bwd_weight"}


@dataclass(frozen=True)
class InductorRuntime(Runtime):
    """Timings decide among the kernels, so the model may get any of them."""

    engine: str
    """Names the kernels."""
    library: TorchRuntime
    """What the call gets without them."""
    as_matrices: bool
    """Whether they compute a 1×1 convolution as a product of matrices."""
    uses_triton: bool = True

    takes_other_sizes = False
    has_autotuner = autotunes = True

    def is_repeatable(self, run: Run) -> bool:
        return False

    def own_runs(self, sandboxes: Sandboxes, case: Case, transposed: bool) -> list[Run]:
        """One passing run stands for all, and `library_runs` then has the others."""
        runs = self._runs(sandboxes, case)
        if passing := [run for run in runs if run.verdict is Verdict.PASS]:
            return [replace(passing[0], plan=Plan(self.engine, passing[0].plan.traits))]
        return runs

    def library_runs(self, sandboxes: Sandboxes, run: Run) -> tuple[TargetSetup, list[Run]]:
        return self.setup, self._runs(sandboxes, run.case)

    def _runs(self, sandboxes: Sandboxes, case: Case) -> list[Run]:
        """The autotuner passes over a kernel that raises an error. But in the model it may not have."""
        runs = sandboxes.runs(self.setup, case.replace(plan=self.engine))
        return [
            replace(run, verdict=Verdict.INCONCLUSIVE) if run.verdict is Verdict.ERROR else run
            for run in runs
            if self.uses_triton or not any(word.startswith("triton") for word in run.plan.settings)
        ] or runs

    def remedies(self, failing: Sequence[Call], calls: Sequence[Call]) -> Iterator[Remedy]:
        switches = dict.fromkeys(map(_switch, failing))
        statements = (f'torch._inductor.config.max_autotune_{each}_backends = "ATEN"' for each in switches)
        changed = {each: _without_triton(each) for each in calls if _switch(each) in switches}
        yield Remedy(switch_code("\n".join(statements), "torch._inductor.config"), changed)


def _switch(call: Call) -> str:
    """The word in the name of Inductor's setting that says which kernels it may use for the call."""
    if not isinstance(call.runtime, InductorRuntime):
        return ""
    return "gemm" if call.runtime.as_matrices else _BACKEND_SWITCHES[call.case.op]


def _without_triton(call: Call) -> Call:
    runtime = call.runtime
    assert isinstance(runtime, InductorRuntime)
    return replace(
        call, runtime=replace(runtime, uses_triton=False) if runtime.as_matrices else runtime.library
    )
