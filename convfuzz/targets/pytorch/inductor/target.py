"""Launches each kernel that Inductor may choose for a convolution, as its autotuner does."""

import importlib
from pathlib import Path

import torch
from torch._inductor.codecache import PyCodeCache
from torch._inductor.select_algorithm import extern_kernels

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType, Role
from convfuzz.records.plan import Plan, Traits, plan_of
from convfuzz.targets.base import Buffers, Runnable, Scope, Target, Unsupported
from convfuzz.targets.pytorch.call import Tensor, borrowed, restrided
from convfuzz.targets.pytorch.inductor.kernels import Kernel, Operand, kept
from convfuzz.targets.pytorch.plan import on_stream

# Inductor's words for a kernel that needs more shared memory or registers than the GPU has.
_TOO_LARGE = "No valid triton configs"


class InductorTarget(Target):
    def __init__(self, eager: Target, folder: Path) -> None:
        self._eager, self._folder, self.on_gpu = eager, folder, eager.on_gpu
        importlib.import_module("torch._inductor.lowering")  # It fills `extern_kernels`.

    def takes(self) -> frozenset[str]:
        return self._eager.takes()

    def versions(self) -> dict[str, str]:
        return self._eager.versions()

    def plans(self, case: Case, scope: Scope, stream: int) -> list[Runnable]:
        engine, device = plan_of(case).engine, "cuda" if self.on_gpu else "cpu"
        return [_Launcher(engine, each, case, device, stream) for each in kept(engine, self._folder)]


class _Launcher(Runnable):
    def __init__(self, engine: str, kernel: Kernel, case: Case, device: str, stream: int) -> None:
        self._kernel, self._case, self._device, self._stream = kernel, case, device, stream
        traits = Traits(
            tf32=self._device == "cuda" and case.dtype is DType.F32,
            # cuBLAS may reduce in 16 bits by default. Triton's templates don't.
            reduced_sums=case.dtype in (DType.F16, DType.BF16) and not kernel.source,
        )
        self.plan = Plan.of(engine, kernel.name, *kernel.settings, traits=traits)

    def prepare(self) -> None:
        if request := self._kernel.request:
            request.module_cache_key, request.module_path = PyCodeCache.write(self._kernel.source)
            request.output_tensor_meta.device = torch.device(self._device, 0)
            try:
                request.precompile()
            except RuntimeError as error:
                if _TOO_LARGE not in str(error):
                    raise
                raise Unsupported("it doesn't fit this GPU, so Inductor passes it over") from None

    def launch(self, buffers: Buffers) -> None:
        kernel, placements = self._kernel, self._case.placements
        with on_stream(self._device, self._stream):
            roles = [Role(each.role) for each in kernel.operands]
            own = [borrowed(buffers.address(role), placements[role], self._device) for role in roles]
            views = list(map(_view, own, kernel.operands))
            *inputs, result = map(_laid, views, kernel.operands)
            if kernel.request:
                # A Triton kernel gets the start of each buffer, and adds the offset itself.
                starts = (each.as_strided((1,), (1,), 0) for each in inputs)
                kernel.request.make_run_fn(*starts, out=result)()
            else:
                torch.set_num_threads(self._case.threads)
                torch.backends.cuda.matmul.allow_tf32 = kernel.tf32
                getattr(extern_kernels, kernel.name)(*inputs, out=result, **kernel.keywords)
            if result is not views[-1]:
                views[-1].copy_(result)


def _view(tensor: Tensor, operand: Operand) -> Tensor:
    """A case's tensor in the operand's shape. A case with matrices has its channels last."""
    if operand.role == Role.BIAS:
        return tensor.flatten().expand(operand.shape)
    if len(operand.shape) == tensor.dim():
        return tensor
    matrix = tensor.movedim(1, -1).view(-1, tensor.shape[1])
    return matrix.T if operand.role == Role.W else matrix


def _laid(view: Tensor, operand: Operand) -> Tensor:
    """The guarded memory itself, unless the kernel was built for other strides."""
    axes = zip(view.shape, view.stride(), operand.strides, strict=True)
    if not operand.offset and all(size == 1 or own == wanted for size, own, wanted in axes):
        return view
    if operand.role == Role.BIAS:
        row = view if view.dim() == 1 else view[0]
        return restrided(row, operand.strides[-1:], operand.offset).expand(operand.shape)
    return restrided(view, operand.strides, operand.offset)
