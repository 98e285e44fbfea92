"""PyTorch as a runtime: the plan that its switches give a call, and the library beneath it."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from convfuzz.case.case import Case
from convfuzz.case.kinds import Op
from convfuzz.errors import UserError
from convfuzz.importers.transposed import PASSES
from convfuzz.modelcheck.calls import Call, Remedy, Runtime
from convfuzz.modelcheck.pytorch.wrappers import wrappers
from convfuzz.modelcheck.sandboxes import Sandboxes, TargetSetup
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict
from convfuzz.targets.registry import resolve

# PyTorch's own buffers have no guards, so an overrun of the heap may take a few launches to show.
HOST_LAUNCHES = 4


@dataclass(frozen=True)
class TorchRuntime(Runtime):
    """The switches have PyTorch's defaults. TF32 and the threads are part of a case."""

    library: bool = True
    """Whether cuDNN or oneDNN is enabled."""
    nnpack: bool = True
    deterministic: bool = False
    benchmark: bool = False
    benchmark_limit: int = 10
    """How many plans the autotuner times; 0 for all."""
    depthwise_kernel: str = "auto"
    functional: bool = True
    """Whether the call goes through a function such as F.conv2d, which a remedy can wrap."""

    @property
    def has_autotuner(self) -> bool:
        return bool(self.setup.spec.kind.on_gpu) and self.library

    @property
    def autotunes(self) -> bool:
        return self.has_autotuner and self.benchmark

    def timed(self, runs: Sequence[Run]) -> list[Run]:
        """PyTorch passes over a plan that returns an error, and stops once enough others have launched."""
        timed, launched = [], 0
        for run in runs:
            if run.verdict is not Verdict.ERROR:
                timed.append(run)
                launched += not (run.is_unrun or run.verdict is Verdict.UNSUPPORTED)
            if 0 < self.benchmark_limit == launched:
                break
        return timed

    def own_runs(self, sandboxes: Sandboxes, case: Case, transposed: bool) -> list[Run]:
        switches = {
            "library": self.library,
            # NNPACK has no backward pass.
            "nnpack": self.nnpack and case.op is (PASSES[Op.FWD] if transposed else Op.FWD),
            "tf32": case.tf32,
            "deterministic": self.deterministic,
            "depthwise_kernel": self.depthwise_kernel if case.groups > 1 and case.w[1] == 1 else "auto",
        }
        plan = sandboxes[self.setup].ask("picked_plan", case, transposed, switches)
        launches = 1 if self.setup.spec.kind.on_gpu else HOST_LAUNCHES
        return sandboxes.runs(self.setup, case.replace(plan=plan), launches)

    def library_runs(self, sandboxes: Sandboxes, run: Run) -> tuple[TargetSetup, list[Run]]:
        # PyTorch hands its libraries packed tensors.
        case = run.case.replace(xgap=0, ygap=0)
        if run.engine.startswith("cudnn"):
            loaded = sandboxes[self.setup].environment.libraries
            build = next((file for file in loaded if "/libcudnn.so" in file), None)
            setup = TargetSetup(resolve("cudnn", build), self.setup.variables)
            runs = sandboxes.runs(setup, case.replace(fuse="none", threads=1))
            return setup, [each for each in runs if self._may_pick(each.plan)]
        if run.engine.startswith("mkldnn"):
            # PyTorch's own copy of oneDNN can't be called, so this is another build, if one is installed.
            with contextlib.suppress(UserError):
                setup = TargetSetup(resolve("onednn"), self.setup.variables)
                return setup, sandboxes.runs(setup, case)
        return self.setup, []

    def _may_pick(self, plan: Plan) -> bool:
        """PyTorch uses the graph API, and turns down engines by their notes."""
        traits = plan.traits
        barred = traits.down_converts or (self.deterministic and traits.nondeterministic)
        return plan.engine.startswith("engine") and not barred

    def remedies(self, call: Call, calls: Sequence[Call]) -> Iterator[Remedy]:
        on_gpu = self.setup.spec.kind.on_gpu
        if self.autotunes:
            yield self._switched("cudnn.benchmark = False", calls, benchmark=False)
        if self.functional:
            wrappable = [each for each in calls if getattr(each.runtime, "functional", False)]
            yield from wrappers(call, wrappable, "cuda" if on_gpu else "cpu")
        if on_gpu and not self.deterministic:
            yield self._switched("cudnn.deterministic = True", calls, deterministic=True)
        yield self._switched(f"{'cudnn' if on_gpu else 'mkldnn'}.enabled = False", calls, library=False)

    def _switched(self, statement: str, calls: Sequence[Call], **switches: bool) -> Remedy:
        code = (
            "# Changes a switch for the whole model, which may slow it down.\n"
            "# Paste it before the model runs, and after the script's own settings.\n"
            f"import torch\n\ntorch.backends.{statement}\n"
        )
        affected = [
            each
            for each in calls
            if isinstance(each.runtime, TorchRuntime) and each.runtime.setup.spec == self.setup.spec
        ]
        return Remedy(
            code,
            {each: replace(each, runtime=replace(each.runtime, **switches)) for each in affected},  # type: ignore[arg-type]
        )
