"""PyTorch as a runtime: the plan that its switches give a call, and the library beneath it."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from convfuzz.case.case import Case
from convfuzz.case.kinds import DataKind, Layout, Op
from convfuzz.errors import UserError
from convfuzz.importers.transposed import PASSES
from convfuzz.modelcheck.calls import BiasRun, Call, Remedy, Runtime
from convfuzz.modelcheck.pytorch import wrappers
from convfuzz.modelcheck.sandboxes import Sandboxes, TargetSetup
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict
from convfuzz.runner import deadline
from convfuzz.runner.status import Phase
from convfuzz.targets.pytorch.invocation import PLAIN, Invocation, own_gradient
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
    invocation: Invocation = PLAIN
    compiled: bool = False
    """Whether Inductor chooses the formats of the call's tensors."""
    written_channels_last: bool = False
    """For such a call, the format that it has in the model as written."""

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
        """The bias's gradient is judged along with the last other one of its call."""
        gradients = self.invocation.gradients
        if gradients == ("bias",):
            return [self._bias_run(sandboxes, case, transposed)]
        runs = self._runs(sandboxes, case, transposed, self.invocation)
        if _any_fails(runs):
            return self._plainest(sandboxes, runs, transposed)
        if gradients[-2:] == (own_gradient(case), "bias"):
            bias = self._bias_run(sandboxes, case, transposed)
            return runs if bias.verdict is Verdict.PASS else [bias]
        return runs

    def _plainest(self, sandboxes: Sandboxes, failing: list[Run], transposed: bool) -> list[Run]:
        """The same failure without the call's particulars, if it doesn't need them.

        A crash in one gradient takes the call's other with it. It goes to the one that fails alone.
        """
        case, gradients = failing[0].case, self.invocation.gradients
        plain = self._runs(sandboxes, case, transposed, PLAIN)
        if plain[0].engine != failing[0].engine:
            return failing
        if _any_fails(plain):
            return plain
        if gradients[:2] == ("input", "weight") and case.data_kind is not DataKind.FILE:
            of_input = PASSES[Op.DGRAD] if transposed else Op.DGRAD
            other = case.replace(op=of_input if case.op is Op.WGRAD else Op.WGRAD)
            if _any_fails(self._runs(sandboxes, other, transposed, PLAIN)):
                return plain
        return failing

    def _runs(self, sandboxes: Sandboxes, case: Case, transposed: bool, invocation: Invocation) -> list[Run]:
        switches = self._switches(case, transposed)
        plan = sandboxes[self.setup].ask("picked_plan", case, transposed, switches, invocation)
        launches = 1 if self.setup.spec.kind.on_gpu else HOST_LAUNCHES
        return sandboxes.runs(self.setup, case.replace(plan=plan), launches)

    def _bias_run(self, sandboxes: Sandboxes, case: Case, transposed: bool) -> BiasRun:
        """Like any failure, a wrong gradient must recur in a fresh process."""
        sandbox, question = sandboxes[self.setup], (case, transposed, self._switches(case, transposed))
        seconds = deadline.PATIENCE * deadline.deadline(case, Phase.PREPARE, sandbox.environment.on_gpu)
        plan = Plan(sandbox.ask("picked_plan", *question, self.invocation))
        judge = partial(sandbox.ask, "judge_bias_gradient", *question, self.invocation, seconds=seconds)
        verdict, detail = judge()
        if verdict.fails:
            sandbox.restart()
            if not judge()[0].fails:
                verdict, detail = Verdict.INCONCLUSIVE, "wrong once, but it didn't recur in a fresh process"
        return BiasRun(case, plan, verdict, detail, rank=0)

    def _switches(self, case: Case, transposed: bool) -> dict[str, object]:
        return {
            "library": self.library,
            # NNPACK has no backward pass.
            "nnpack": self.nnpack and case.op is (PASSES[Op.FWD] if transposed else Op.FWD),
            "tf32": case.tf32,
            "deterministic": self.deterministic,
            "depthwise_kernel": self.depthwise_kernel if case.groups > 1 and case.w[1] == 1 else "auto",
        }

    def library_runs(self, sandboxes: Sandboxes, run: Run) -> tuple[TargetSetup, list[Run]]:
        if isinstance(run, BiasRun):
            return self.setup, []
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

    def remedies(self, failing: Sequence[Call], calls: Sequence[Call]) -> Iterator[Remedy]:
        on_gpu, own = self.setup.spec.kind.on_gpu, self._own(calls)
        if self.autotunes:
            yield _switched("cudnn.benchmark = False", own, benchmark=False)
        wrappable = [call for call, runtime in own.items() if runtime.functional]
        if self.compiled:
            yield _as_written(own)
        else:
            yield from map(_with_packed_weights, wrappers.other_format(failing, wrappable))
        yield from wrappers.explicit_padding(failing, wrappable)
        yield from wrappers.wider_type(failing, wrappable, "cuda" if on_gpu else "cpu")
        if on_gpu and not self.deterministic:
            yield _switched("cudnn.deterministic = True", own, deterministic=True)
        yield _switched(f"{'cudnn' if on_gpu else 'mkldnn'}.enabled = False", own, library=False)

    def _own(self, calls: Sequence[Call]) -> "dict[Call, TorchRuntime]":
        """The calls on this kind of device, with their runtimes."""
        return {
            call: call.runtime
            for call in calls
            if isinstance(call.runtime, TorchRuntime) and call.runtime.setup.spec == self.setup.spec
        }


def switch_code(statements: str, module: str = "torch") -> str:
    return (
        "# Changes a switch for the whole model, which may slow it down.\n"
        "# Paste it before the model runs, and after the script's own settings.\n"
        f"import {module}\n\n{statements}\n"
    )


def _any_fails(runs: Sequence[Run]) -> bool:
    return any(run.verdict.fails for run in runs)


def _switched(statement: str, calls: dict[Call, TorchRuntime], **switches: Any) -> Remedy:
    """An operator that is called by its backend's name heeds no switch."""
    heeding = {call: runtime for call, runtime in calls.items() if not runtime.invocation.operator}
    changed = {call: replace(call, runtime=replace(runtime, **switches)) for call, runtime in heeding.items()}
    return Remedy(switch_code(f"torch.backends.{statement}"), changed)


def _as_written(calls: dict[Call, TorchRuntime]) -> Remedy:
    """Inductor moves most convolutions to channels-last, and would undo a wrapper that moved one back."""
    changed = {
        call: replace(call, case=call.case.replace(layout=Layout.NCHW, xgap=0, ygap=0))
        for call, runtime in calls.items()
        if runtime.compiled and call.case.layout is Layout.NHWC and not runtime.written_channels_last
    }
    code = switch_code("torch._inductor.config.layout_optimization = False", "torch._inductor.config")
    return _with_packed_weights(Remedy(code, changed))


def _with_packed_weights(remedy: Remedy) -> Remedy:
    def packed(call: Call) -> Call:
        assert isinstance(call.runtime, TorchRuntime)
        invocation = call.runtime.invocation._replace(weight_strides=())
        return replace(call, runtime=replace(call.runtime, invocation=invocation))

    return remedy._replace(changed={before: packed(after) for before, after in remedy.changed.items()})
