"""Runs one step of a module in this process, and undoes what that changes."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree as pytree

from convfuzz.case.case import Case


def run_and_restore(
    model: Any, inputs: tuple[Any, ...], keywords: dict[str, Any], backward: bool | None
) -> bool:
    """Calls the model on its inputs, and then its backward pass if that is wanted. Tells whether it is."""
    given = _tensors((inputs, keywords))
    if backward is None:
        backward = torch.is_grad_enabled() and (model.training or any(each.requires_grad for each in given))
    devices = {each.device.index for each in (*given, *model.parameters()) if each.is_cuda}
    with (
        _restoring(model, given),
        torch.random.fork_rng(sorted(devices)),
        torch.set_grad_enabled(backward or torch.is_grad_enabled()),
    ):
        inputs, keywords = pytree.tree_map_only(torch.Tensor, _detached, (inputs, keywords))
        outputs = [each for each in _tensors(model(*inputs, **keywords)) if each.requires_grad]
        if backward and outputs:
            torch.autograd.backward(outputs, [torch.ones_like(each) for each in outputs])
    return backward


def zero_output(x: Any, case: Case) -> Any:
    """What stands for the result of a forward call that mustn't run."""
    placement = case.placements[case.result]
    zeros = x.new_empty_strided(placement.shape, placement.strides).zero_()
    if not case.dtype.integer:
        return zeros
    (scale,), (zero,) = case.scales(case.result), case.zero_points(case.result)
    return torch.quantize_per_tensor(zeros.float(), scale, zero, torch.quint8)


def zero_gradients(event: dict[str, Any], tensors: dict[str, Any]) -> tuple[Any, ...]:
    """What stands for the results of a backward call, in the formats that they would have."""
    x = tensors["input"]
    last = (
        {4: torch.channels_last, 5: torch.channels_last_3d}.get(x.dim()) if event["channels_last"] else None
    )
    zeros = (
        torch.zeros_like(each, memory_format=last or torch.contiguous_format)
        for each in (x, tensors["weight"])
    )
    return (*zeros, x.new_zeros(tensors["grad_output"].shape[1]))


def _tensors(value: Any) -> list[Any]:
    leaves = pytree.tree_leaves(value)
    # Results also come as dataclasses and distributions, which PyTorch doesn't look into.
    held = [each for leaf in leaves for each in (leaf, *pytree.tree_leaves(getattr(leaf, "__dict__", {})))]
    return [each for each in held if isinstance(each, torch.Tensor)]


def _detached(tensor: Any) -> Any:
    """The same memory, outside the caller's graph."""
    return tensor.detach().requires_grad_(tensor.requires_grad)


@contextlib.contextmanager
def _restoring(model: Any, inputs: list[Any]) -> Iterator[None]:
    """Layers change tensors in place, and also put other tensors under the same names."""
    # TorchScript's tables have neither `clear` nor `update`, and their names are fixed.
    tables = [
        (table, dict(table.items()))
        for each in model.modules()
        for table in (each._parameters, each._buffers)
    ]
    tensors = [
        each
        for each in (*model.parameters(), *model.buffers(), *inputs)
        if not torch.nn.parameter.is_lazy(each)
    ]
    values = [(each, each.data, each.data.to("cpu", copy=True)) for each in tensors]
    gradients = [(each, each.grad) for each in model.parameters()]
    for parameter, _ in gradients:
        parameter.grad = None
    try:
        yield
    finally:
        for table, saved in tables:
            if isinstance(table, dict):
                table.clear()
            for name, tensor in saved.items():
                table[name] = tensor
        for tensor, memory, value in values:
            if not torch.equal(memory.cpu(), value):
                memory.copy_(value)
            if tensor.data_ptr() != memory.data_ptr():
                tensor.data = memory
        for parameter, gradient in gradients:
            parameter.grad = gradient
