"""One of PyTorch's quantized engines as a runtime."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from convfuzz.case.case import Case
from convfuzz.case.kinds import DataKind
from convfuzz.modelcheck.calls import Call, Remedy, Runtime
from convfuzz.modelcheck.pytorch.runtime import HOST_LAUNCHES
from convfuzz.modelcheck.sandboxes import Sandboxes, TargetSetup
from convfuzz.records.run import Run
from convfuzz.targets.pairs import may_saturate

# The one engine that adds no products in 16 bits. It is also the slowest on x86.
_UNSATURATING = "qnnpack"
_REDUCE_RANGE = "this engine may saturate on such values, as documented. Quantize with reduce_range=True"


@dataclass(frozen=True)
class EngineRuntime(Runtime):
    engine: str
    """The one that packed the layer's weights."""
    built: tuple[str, ...]
    """All that this PyTorch has."""

    def own_runs(self, sandboxes: Sandboxes, case: Case, transposed: bool) -> list[Run]:
        """A layer's own scales can round a lost term away, so it also runs with scales that round nothing."""
        pinned = case.replace(plan=self.engine)
        runs = sandboxes.runs(self.setup, pinned, HOST_LAUNCHES)
        exact = pinned.replace(xscale=1, wscale=(1, 2, 4)[: len(case.wscale)], yscale=1)
        if exact == pinned or case.data_kind is DataKind.FILE or any(run.verdict.fails for run in runs):
            return runs
        return runs + [
            replace(run, detail=f"with the scales of {exact}, {run.detail}") if run.verdict.fails else run
            for run in sandboxes.runs(self.setup, exact, HOST_LAUNCHES)
        ]

    def library_runs(self, sandboxes: Sandboxes, run: Run) -> tuple[TargetSetup, list[Run]]:
        return self.setup, []

    def excuse(self, case: Case) -> str:
        return _REDUCE_RANGE if self.engine != _UNSATURATING and may_saturate(case) else ""

    def remedies(self, failing: Sequence[Call], calls: Sequence[Call]) -> Iterator[Remedy]:
        others = sorted(set(self.built) - {self.engine}, key=lambda each: (each == _UNSATURATING, each))
        for engine in others:
            needs_range = self.engine == _UNSATURATING
            code = (
                "# Runs all quantized layers on another engine, which may be slower.\n"
                "# Paste it before the model is converted or loaded, and after the script's own settings.\n"
                + "# Quantize the activations with reduce_range=True, as this engine asks.\n" * needs_range
                + f'import torch\n\ntorch.backends.quantized.engine = "{engine}"\n'
            )
            changed = {
                each: replace(each, runtime=replace(each.runtime, engine=engine))
                for each in calls
                if isinstance(each.runtime, EngineRuntime)
            }
            yield Remedy(code, changed)
