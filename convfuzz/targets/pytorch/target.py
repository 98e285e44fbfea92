"""Lists the backends that PyTorch's switches can give a case to."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from convfuzz.case.case import Case
from convfuzz.case.features import BASIC
from convfuzz.case.kinds import Role
from convfuzz.records.plan import plan_of
from convfuzz.records.run import Verdict
from convfuzz.targets.base import Refused, Runnable, Scope, Target, Unsupported
from convfuzz.targets.loaded import isa_limit, loaded_files
from convfuzz.targets.pytorch import quantized
from convfuzz.targets.pytorch.bias import wrong_bias_gradient
from convfuzz.targets.pytorch.call import Call, stand_ins
from convfuzz.targets.pytorch.invocation import Invocation
from convfuzz.targets.pytorch.plan import Backend, on_stream
from convfuzz.targets.pytorch.settings import Settings, choices
from convfuzz.targets.pytorch.shapes import answer_shapes
from convfuzz.targets.shapes import Answers, Question

_ONEDNN_VERSION = re.compile(r"(?:MKL-DNN|oneDNN) v([\d.]+)")


class TorchTarget(Target):
    def __init__(self, on_gpu: bool) -> None:
        self.on_gpu = on_gpu
        self._device = "cuda" if on_gpu else "cpu"
        self._engines = [] if on_gpu else quantized.built_engines()
        if on_gpu:
            torch.backends.cuda.matmul.allow_tf32 = False  # The default, which the environment can change.
            # Loading cuDNN and cuBLAS takes seconds, which would count against the first case's deadline.
            with on_stream(self._device, 0):
                ones = torch.ones(2, 8, 8, 8, device=self._device)
                torch.nn.functional.conv2d(ones, ones)
                (ones @ ones).sum().item()

    def takes(self) -> frozenset[str]:
        return BASIC | {"fuse", "dgrad-bias", "threads"} | (quantized.FEATURES if self._engines else set())

    def require_taken(self, case: Case) -> None:
        if case.dtype.integer and not self._engines:
            lacks = "on a GPU" if self.on_gpu else f"in version {torch.__version__}"
            raise Unsupported(f"PyTorch has no quantized engines {lacks}")
        super().require_taken(case)

    def versions(self) -> dict[str, str]:
        versions = {"version": str(torch.__version__)}
        if self.on_gpu:
            versions["cuda"] = str(torch.version.cuda)
            if cudnn := torch.backends.cudnn.version():
                versions["cudnn"] = f"{cudnn // 10000}.{cudnn // 100 % 100}.{cudnn % 100}"
        elif found := _ONEDNN_VERSION.search(torch.__config__.show()):
            versions |= {"onednn": found[1], **isa_limit()}
        return versions

    def libraries(self) -> tuple[str, ...]:
        names = ("libtorch_cuda.", "libcudnn", "libcublas") if self.on_gpu else ("libtorch_cpu.",)
        return loaded_files(*names)

    def plans(self, case: Case, scope: Scope, stream: int) -> list[Runnable]:
        if case.dtype.integer:
            return quantized.engine_plans(case, self._engines)
        # Benchmarking tries many engines at every launch.
        benchmark = scope.find or scope.compiled or case.plan is not None
        plans: dict[str, Runnable] = {}
        invocation = Invocation.of(plan_of(case))
        with on_stream(self._device, stream):
            tensors = stand_ins(case, self._device)
            for call in (Call(case, transposed, invocation) for transposed in (False, True)):
                # A gradient has no bias, and the case without one tests the same call.
                if (Role.BIAS in case.inputs and not call.is_forward) or not call.is_possible():
                    continue
                for rank, settings in enumerate(choices(call, self._device, benchmark)):
                    settings.apply(self._device, case.threads)
                    runnable = Backend(call.backend(tensors), call, settings, self._device, stream)
                    runnable.rank = rank
                    plans.setdefault(runnable.plan, runnable)
        # `cudnn` names a plan as well as an engine, and a failing run's line must repeat just that run.
        return [plans[case.plan]] if case.plan in plans else list(plans.values())

    def picked_plan(
        self, case: Case, transposed: bool, switches: Mapping[str, Any], invocation: Invocation
    ) -> str:
        """The plan that PyTorch gives a case under `switches`, which are fields of `Settings`."""
        call, settings = Call(case, transposed, invocation), Settings(**switches)
        settings.apply(self._device, case.threads)
        return str(Backend(call.backend(stand_ins(case, self._device)), call, settings, self._device, 0).plan)

    def judge_bias_gradient(
        self, case: Case, transposed: bool, switches: Mapping[str, Any], invocation: Invocation
    ) -> tuple[Verdict, str]:
        """The verdict on the bias's gradient from the case's backward call, with its detail."""
        try:
            with on_stream(self._device, 0):
                Settings(**switches).apply(self._device, case.threads)
                wrong = wrong_bias_gradient(Call(case, transposed, invocation), self._device)
        except (Refused, Unsupported, MemoryError) as refusal:
            return Verdict.INCONCLUSIVE, f"the bias's gradient wasn't computed: {refusal}"
        return Verdict.WRONG if wrong else Verdict.PASS, wrong

    def answer_shapes(self, questions: Sequence[Question]) -> Answers:
        return answer_shapes(self._device, questions)
