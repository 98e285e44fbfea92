"""A kernel as a target. Its plans are Triton's configurations, if it has any."""

import sys
import traceback
from random import Random
from typing import Any

import torch

from convfuzz.case.case import Case
from convfuzz.case.formats import FORMATS
from convfuzz.case.kinds import Op
from convfuzz.case.limits import KEYS_OF_LIMITS, is_padded, limits_in, values_of, with_limits
from convfuzz.errors import UserError
from convfuzz.records.plan import Plan, Traits, plan_of
from convfuzz.targets import cuda
from convfuzz.targets.base import Buffers, Fatal, Overran, Refused, Runnable, Scope, Target, Unsupported
from convfuzz.targets.function.declaration import declaration_of
from convfuzz.targets.function.kernel import autotuning
from convfuzz.targets.function.kernel.allocations import Allocations
from convfuzz.targets.function.kernel.call import SAME, Call, Mistake
from convfuzz.targets.function.kernel.discovery import Reading, likeliest, readings, stand_ins_of
from convfuzz.targets.function.kernel.errors import translated
from convfuzz.targets.function.kernel.signature import Signature
from convfuzz.targets.function.version import Source
from convfuzz.targets.pytorch.call import TYPES, borrowed
from convfuzz.targets.pytorch.plan import on_stream, require_sound_context

POISONS = {kind: FORMATS[dtype].poison for dtype, kind in TYPES.items()}
_FEATURES = frozenset({"groups", "stride", "dilation", "asymmetric", "gaps", "offsets"})
# Each configuration may have to compile, so a generated case gets only so many of them.
_CONFIGURATIONS_PER_CASE = 4


class KernelTarget(Target):
    def __init__(self, kernel: Any, source: Source | None = None) -> None:
        self._kernel, self._source = kernel, source or Source()
        if isinstance(kernel, torch.nn.Module) and hasattr(kernel, "weight"):
            raise UserError(
                f"This {type(kernel).__name__} has fixed sizes. Give its class, or a partial() of that."
            )
        try:
            self.signature = Signature(kernel)
        except TypeError as error:
            raise UserError(
                f"A function takes the arguments of F.conv2d, or (case, x, w, y). This one doesn't: {error}."
            ) from None
        self._declared = declaration_of(kernel)
        self._stated = limits_in(self._declared.takes)
        self.device, (self.form, limits) = self._discover()
        self.on_gpu = self.device == "cuda"
        self._is_autotuned = autotuning.has_autotuners()
        features = _FEATURES | {"dgrad-bias" if self.form.transposed else "fuse"}
        features |= set() if self.on_gpu else {"threads"}
        self._takes = with_limits(features, {**limits, **self._stated}.values())

    def _discover(self) -> tuple[str, Reading]:
        """CUDA comes first, since many kernels fall back on PyTorch's own code for tensors on the CPU."""
        among, stated = readings(self.signature), self._declared.device
        if stated == "cuda" and not torch.cuda.is_available():
            raise UserError(
                f'The kernel declares device="cuda", but PyTorch {torch.__version__} finds no GPU.'
            )
        devices = [stated] if stated else ["cuda", "cpu"] if torch.cuda.is_available() else ["cpu"]
        for device in devices:
            if device == devices[-1] and len(among) == 1:
                reading: Reading | None = among[0]
            else:
                reading = self._try_on(device, among)
            if reading or device == devices[-1]:
                break
        if device == "cuda":
            cuda.require_cupy()
        return device, reading or among[0]

    def _try_on(self, device: str, among: list[Reading]) -> Reading | None:
        try:
            return likeliest(self.signature, among, self._stated, device)
        except Fatal as error:
            raise UserError(f"The kernel's first call, on a small case, ends in {error}.") from None

    def is_kernel(self) -> bool:
        return True

    def forward_pass(self) -> Op:
        return Op.DGRAD if self.form.transposed else Op.FWD

    def takes(self) -> frozenset[str]:
        return self._takes

    def unstated(self) -> frozenset[str]:
        return frozenset(KEYS_OF_LIMITS) - self._stated.keys()

    def versions(self) -> dict[str, str]:
        used = {name: sys.modules[name].__version__ for name in ("torch", "triton") if name in sys.modules}
        return self._source.versions(self._kernel) | {name: str(version) for name, version in used.items()}

    def plans(self, case: Case, scope: Scope, stream: int) -> list[Runnable]:
        is_same = not self.form.padding and is_padded(values_of(case), "same") and not self.form.transposed
        is_same &= "padding" in self.signature.arguments and any(case.pad_after)
        if case.pad_before != case.pad_after and not self.form.padding:
            if not is_same:
                raise Unsupported("its signature can't state this padding")
            settings = [SAME]
        else:
            settings = self._settings(case, scope, stream) + [SAME] * is_same
        plans = [_Launch(self, case, setting, stream) for setting in settings]
        # The engine's name alone is a plan too, and a failing run's line must repeat just that run.
        return [each for each in plans if each.plan == case.plan] or [*plans[: 1 if scope.first else None]]

    def _settings(self, case: Case, scope: Scope, stream: int) -> list[str]:
        """Triton's configurations for this case, or else the one plain call."""
        if not self._is_autotuned or plan_of(case).settings == (SAME,):
            return [""]
        call = Call(self.signature, self.form, case, None)
        with on_stream(self.device, stream):
            names = autotuning.configurations_of(
                lambda: call.run(stand_ins_of(case, self.device), Allocations({}, case.is_giant))
            )
        _free_memory(case, self.device)
        names += [autotuning.TUNING] * (len(names) > 1)
        if case.plan or scope.most_compiled is None or scope.first:
            return names or [""]
        Random(case.seed).shuffle(names)
        return names[:_CONFIGURATIONS_PER_CASE] or [""]

    def traits(self, case: Case) -> Traits:
        """What it declares, and what PyTorch's own convolutions may do by default."""
        declared = self._declared.traits
        is_scattered = case.op != "fwd" or self.form.transposed
        return declared._replace(
            tf32=declared.tf32 or self.on_gpu,
            # PyTorch adds up gradients, and a transposed convolution's columns, in the tensors' own type.
            reduced_sums=declared.reduced_sums or (is_scattered and case.dtype.itemsize == 2),
            nondeterministic=True,
            keeps_nan=False,
        )


class _Launch(Runnable):
    def __init__(self, target: KernelTarget, case: Case, setting: str, stream: int) -> None:
        self._case, self._setting, self._device, self._stream = case, setting, target.device, stream
        self._call = Call(target.signature, target.form, case, setting)
        self.plan = Plan.of(target.form.name, *filter(None, [setting]), traits=target.traits(case))

    def launch(self, buffers: Buffers) -> None:
        case, device = self._case, self._device
        with on_stream(device, self._stream):
            roles = (*case.inputs, case.result)
            tensors = {
                str(role): borrowed(buffers.address(role), case.placements[role], device) for role in roles
            }
            allocations = Allocations(POISONS, case.is_giant)
            try:
                self._call.run(tensors, allocations)
                require_sound_context(device)
            except Fatal:
                raise
            except (Exception, SystemExit) as error:
                require_sound_context(device)
                refusal = translated(error, lambda: self._call.run(tensors, Allocations(POISONS)))
                if self._setting == SAME and isinstance(refusal, Refused) and not isinstance(error, Mistake):
                    refusal = Unsupported(f'it takes no padding="same": {refusal}')
                # The runner keeps it for a while, and the frames behind it hold the kernel's tensors.
                traceback.clear_frames(error.__traceback__)
                raise refusal from None
            if overrun := allocations.overrun():
                raise Overran(overrun[0], f"{overrun[1]} of a tensor that it allocated")

    def close(self) -> None:
        _free_memory(self._case, self._device)


def _free_memory(case: Case, device: str) -> None:
    """PyTorch keeps what a heavy case has freed, and the runner needs it."""
    if device == "cuda" and case.is_heavy:
        torch.cuda.empty_cache()
