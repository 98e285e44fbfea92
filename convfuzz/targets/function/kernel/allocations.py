"""What a kernel allocates for itself: poisoned unless it is filled, and between guards."""

import sys
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

# A missing mask overruns by up to a tile. It is a multiple of every alignment that PyTorch gives.
OWN_GUARD_BYTES, OWN_GUARD_BYTE = 2**16, 0xA5
_UNFILLED = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_FILLED = {"zeros", "zeros_like", "new_zeros", "full", "full_like", "new_full", "ones", "ones_like"}
_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Allocations(TorchDispatchMode):  # type: ignore[misc]
    """`poisons` has the bits for a type's elements. Other types get all ones.

    On a giant, PyTorch's own convolutions have faults that are not the kernel's, so it may not call them.
    """

    def __init__(self, poisons: dict[Any, int], is_giant: bool = False) -> None:
        super().__init__()
        self._poisons, self._is_giant = poisons, is_giant
        self._guarded: list[tuple[Any, tuple[int, ...]]] = []

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Under any other mode, torch.compile would silently run the kernel uncompiled."""
        return True

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        """Keeping Dynamo out of this class imports it, which takes seconds."""
        return "torch._dynamo" in sys.modules

    def __torch_dispatch__(self, operator: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = operator.overloadpacket.__name__ if operator.namespace == "aten" else ""
        if self._is_giant and name in ("convolution", "convolution_backward"):
            raise NotImplementedError("it hands a giant to PyTorch's own convolution")
        made = operator(*args, **(kwargs or {}))
        if name not in _UNFILLED | _FILLED or "out" in (kwargs or {}) or not _is_plain(made):
            return made
        size, like = made.untyped_storage().nbytes(), made.new_empty(0)
        shape, strides, filled = made.shape, made.stride(), made if name in _FILLED else None
        del made  # A giant's memory is needed again at once.
        block = torch.full(
            (size + 2 * OWN_GUARD_BYTES,), OWN_GUARD_BYTE, dtype=torch.uint8, device=like.device
        )
        self._guarded.append((block, tuple(shape)))
        tensor = like.set_(block.untyped_storage()[OWN_GUARD_BYTES:-OWN_GUARD_BYTES], 0, shape, strides)
        if filled is not None:
            return tensor.copy_(filled)
        width = min(like.element_size(), 8)
        bits = int.from_bytes(self._poisons.get(like.dtype, 256**width - 1).to_bytes(width), signed=True)
        block[OWN_GUARD_BYTES:-OWN_GUARD_BYTES].view(_INTEGERS[width]).fill_(bits)
        return tensor

    def overrun(self) -> tuple[int, str, tuple[int, ...]] | None:
        """The first guard that was written: how many bytes of it, on which side, and its tensor's shape."""
        for block, shape in self._guarded:
            sides = {"before the start": block[:OWN_GUARD_BYTES], "past the end": block[-OWN_GUARD_BYTES:]}
            for side, guard in sides.items():
                if written := int((guard != OWN_GUARD_BYTE).count_nonzero()):
                    return written, side, shape
        return None


def _is_plain(made: Any) -> bool:
    """One without elements is left alone, since it may be there to be resized."""
    is_dense = type(made) is torch.Tensor and made.layout is torch.strided and made.numel() > 0
    return bool(is_dense and made.device.type in ("cpu", "cuda") and not made.is_pinned())
