"""One case as a call of a kernel: its forward pass, or a gradient by way of autograd."""

import contextlib
import inspect
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import torch

from convfuzz.targets.function.kernel.allocations import Allocations
from convfuzz.targets.function.kernel.autotuning import pinned
from convfuzz.targets.function.kernel.signature import Signature

SAME = "padding=same"
"""The setting of a plan that gives the padding as PyTorch's word for it."""
# What PyTorch says if a result has a history, yet no gradient can be had from it.
_NO_GRADIENT = re.compile(r"is not implemented|no autograd formula|modified by an inplace operation")
_CHECKS = (AssertionError, ValueError, NotImplementedError)


class Mistake(Exception):
    """What the kernel returned is wrong in a way that no comparison of elements would show."""


class BackwardError(Exception):
    """Its `__cause__` was raised in the backward pass."""


class Form(NamedTuple):
    """What a kernel computes, where its signature doesn't say."""

    transposed: bool = False
    padding: str = ""
    """If it pads by itself: "half" or "causal"."""
    flat: bool = False
    """Whether it is depthwise, and its weight lacks the axis of size 1, as in causal_conv1d_fn."""

    @property
    def name(self) -> str:
        """The engine of its plans, such as conv, conv_transpose or causal_flat_conv."""
        words = (self.padding, "flat" * self.flat, "conv", "transpose" * self.transposed)
        return "_".join(filter(None, words))

    @staticmethod
    def named(name: str) -> "Form":
        words = name.split("_")
        return Form("transpose" in words, words[0] if words[0] in ("half", "causal") else "", "flat" in words)


class Call:
    """`case` needs only the attributes of a convolution's geometry, and `op`, `result` and `threads`.

    In a transposed convolution x and y change places: dgrad is its forward pass, and fwd a gradient.
    """

    def __init__(self, signature: Signature, form: Form, case: Any, setting: str | None = "") -> None:
        self._signature, self._form, self._case, self._setting = signature, form, case, setting
        self._source, self._output = ("y", "x") if form.transposed else ("x", "y")

    def run(self, tensors: Mapping[str, Any], allocations: Allocations) -> None:
        """Computes the case's result tensor from the others. Raises whatever the kernel does."""
        result = tensors[self._case.result]
        with _plain_backends(self._case.threads), _always_compiling(), pinned(self._setting):
            if self._case.result == self._output:
                with torch.no_grad(), allocations:
                    found = self._forward(tensors, tensors.get("bias"))[0]
            else:
                result.fill_(1)  # The forward pass reads it, though its own gradient doesn't depend on it.
                found = self._gradient(tensors, allocations)
            result.copy_(found.reshape(result.shape))

    def _gradient(self, tensors: Mapping[str, Any], allocations: Allocations) -> Any:
        """All gradients are asked for at once, as in training."""
        upstream = tensors[self._output]
        leaves = {**tensors, self._source: tensors[self._source].detach().requires_grad_()}
        with torch.enable_grad(), allocations:
            try:
                output, weight, bias = self._forward(leaves, None, is_training=True)
            except (Mistake, MemoryError, torch.cuda.OutOfMemoryError):
                raise
            except Exception as error:  # If that is a fault, the forward pass's own cases show it.
                raise NotImplementedError(f"{type(error).__name__}: {error}") from error
            wanted = [leaves[self._source], weight, *[bias] * (bias is not None)]
            if not output.requires_grad:
                raise NotImplementedError("it doesn't support autograd")
            try:
                found = torch.autograd.grad(output, wanted, upstream, allow_unused=True)
            except Exception as error:
                if isinstance(error, RuntimeError) and _NO_GRADIENT.search(str(error)):
                    raise NotImplementedError(str(error)) from None
                raise BackwardError from error
        if (gradient := found[self._case.result == "w"]) is None:
            raise NotImplementedError(f"autograd gives no gradient of {self._case.result}")
        if self._case.result == "w" and bias is not None and found[2] is not None:
            _check_bias_gradient(found[2], upstream)
        return gradient

    def _forward(
        self, tensors: Mapping[str, Any], bias: Any, is_training: bool = False
    ) -> tuple[Any, Any, Any]:
        """The output, and the weight and bias that it came from. The first spelling that works counts."""
        source, shape = tensors[self._source], tensors[self._output].shape
        errors: list[Exception] = []
        for given in self._spellings(tensors, bias, is_training):
            for name in ("weight", "bias"):
                if given[name] is not None and (is_training or self._signature.is_layer):
                    given[name] = torch.nn.Parameter(given[name])
            try:
                output = (
                    self._layer(source, given)(source)
                    if self._signature.is_layer
                    else self._signature.call(given)
                )
            except Exception as error:
                errors.append(error)
                if dynamo := sys.modules.get("torch._dynamo"):
                    dynamo.reset_code_caches()  # Or it never again compiles the function that raised.
                continue
            # causal_conv1d_fn may return its final states too.
            output = output[0] if isinstance(output, tuple | list) and output else output
            if not torch.is_tensor(output):
                raise Mistake(f"it returned {type(output).__name__}, and no tensor")
            if output.shape != shape:
                raise Mistake(f"its result has the shape {tuple(output.shape)}, not {tuple(shape)}")
            return output, given["weight"], given["bias"]
        # A spelling that it doesn't know mostly ends in a TypeError or a check. Any other error got further.
        raise max(
            errors,
            key=lambda each: 0 if isinstance(each, TypeError) else 1 if isinstance(each, _CHECKS) else 2,
        )

    def _spellings(
        self, tensors: Mapping[str, Any], bias: Any, is_training: bool
    ) -> Iterator[dict[str, Any]]:
        """The call's arguments, in each way in which PyTorch would take them for the same convolution."""
        weight, has_bias = tensors["w"], "bias" in self._signature.arguments
        weight = weight.squeeze(1) if self._form.flat else weight
        if bias is not None and not has_bias:
            raise NotImplementedError("it has no bias")
        zeros = weight.new_zeros(tensors[self._output].shape[1]) if has_bias and bias is None else None
        biases = [None if bias is None else bias.flatten()]
        if zeros is not None and (is_training or self._signature.default("bias") is inspect.Parameter.empty):
            biases.insert(0 if is_training else 1, zeros)
        tuples = self._geometry(tensors)
        numbers = {name: _one_number(value) for name, value in tuples.items()}
        wants_tuples = self._signature.is_layer or isinstance(self._signature.default("stride"), tuple | list)
        geometries = [tuples, numbers] if wants_tuples else [numbers, tuples]
        for packed in (False, True)[: 2 - weight.is_contiguous()]:
            weight = weight.new_empty(weight.shape).copy_(weight) if packed else weight
            for geometry in geometries[: 2 - (numbers == tuples)]:
                for each in biases:
                    yield {"input": tensors[self._source], "weight": weight, "bias": each, **geometry}

    def _geometry(self, tensors: Mapping[str, Any]) -> dict[str, Any]:
        case, taps = self._case, tuple(tensors["w"].shape[2:])
        axes = zip(tensors["x"].shape[2:], case.pad_before, case.pad_after, taps, case.dilation, strict=True)
        slack = [size + before + after - (count - 1) * step - 1 for size, before, after, count, step in axes]
        padding = (0,) * len(taps) if self._form.padding else tuple(case.pad_before)
        values = {"stride": tuple(case.stride), "dilation": tuple(case.dilation), "groups": case.groups}
        values["padding"] = "same" if self._setting == SAME else padding
        values["output_padding"] = tuple(each % step for each, step in zip(slack, case.stride, strict=True))
        if self._signature.is_layer:
            sizes = tensors[self._source].shape[1], tensors[self._output].shape[1], taps
            values |= zip(("in_channels", "out_channels", "kernel_size"), sizes, strict=True)
        return {name: value for name, value in values.items() if name in self._signature.arguments}

    def _layer(self, source: Any, given: dict[str, Any]) -> Any:
        """A layer of the case's sizes, with the case's tensors as its parameters."""
        with torch.device(source.device):
            layer = self._signature.call({**given, "bias": given["bias"] is not None})
        own = getattr(layer, "weight", None)
        if getattr(own, "shape", None) != given["weight"].shape:
            raise NotImplementedError(f"the layer has no weight of the shape {tuple(given['weight'].shape)}")
        for name in {"stride", "dilation"} & vars(layer).keys():
            if _one_number(getattr(layer, name)) != _one_number(tuple(getattr(self._case, name))):
                raise NotImplementedError(f"the layer has the {name} {getattr(layer, name)}")
        layer = layer.to(source.dtype)
        layer.weight = given["weight"]
        if getattr(layer, "bias", None) is not None:
            zeros = torch.nn.Parameter(torch.zeros_like(layer.bias))
            layer.bias = zeros if given["bias"] is None else given["bias"]
        elif given["bias"] is not None:
            raise NotImplementedError("the layer has no bias")
        return layer


def _one_number(value: Any) -> Any:
    return value[0] if isinstance(value, tuple) and len(set(value)) == 1 else value


def _check_bias_gradient(gradient: Any, upstream: Any) -> None:
    """Checks the channels whose sums are exact in any order, since they are of few and whole numbers."""
    exact_below = 2 / torch.finfo(upstream.dtype).eps
    if upstream.numel() // upstream.shape[1] > 2**20 or upstream.numel() > 2**26:
        return
    terms = upstream.double().transpose(0, 1).flatten(1)
    is_exact = (terms == terms.round()).all(1) & (terms.abs().sum(1) <= exact_below)
    for channel in (is_exact & (gradient.double() != terms.sum(1))).nonzero()[:1, 0].tolist():
        error = abs(float(gradient[channel]) - float(terms[channel].sum()))
        raise Mistake(f"the bias's gradient is wrong: [{channel}] is off by {error:g}")


@contextlib.contextmanager
def _plain_backends(threads: int) -> Iterator[None]:
    """Where a kernel leaves work to PyTorch, that goes to code which sums directly and in f32 or better.

    cuDNN, oneDNN and NNPACK may take an FFT or Winograd, and their own faults are not the kernel's.
    """
    backends = torch.backends
    switches = [(backends.cudnn, "enabled"), (backends.mkldnn, "enabled")]
    switches += [
        (backends.cuda.matmul, f"allow_{name}_reduced_precision_reduction") for name in ("fp16", "bf16")
    ]
    with contextlib.ExitStack() as stack:
        for holder, name in switches:
            stack.callback(setattr, holder, name, getattr(holder, name))
            setattr(holder, name, False)
        stack.enter_context(backends.nnpack.flags(enabled=False))
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        torch.set_num_threads(threads)
        yield


def _always_compiling() -> contextlib.AbstractContextManager[object]:
    """After a few shapes, torch.compile would give up and run the kernel uncompiled."""
    if "torch._dynamo" not in sys.modules:
        return contextlib.nullcontext()
    limits = dict.fromkeys(("cache_size_limit", "accumulated_cache_size_limit"), 2**20)
    patched: contextlib.AbstractContextManager[object] = sys.modules["torch._dynamo"].config.patch(limits)
    return patched
