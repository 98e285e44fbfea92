"""Describes each convolution that PyTorch is about to run, from inside its dispatcher.

The hooks sit below autograd and autocast, and above the device's kernels. There they see every thread, both
directions, the final types and the calls of compiled graphs, and cost other operations nothing.
"""

import functools
import re
import threading
from collections.abc import Callable
from typing import Any

import torch

from convfuzz.modelcheck.pytorch.recorder.compiled import CompilerHooks
from convfuzz.modelcheck.pytorch.recorder.descriptions import (
    GEOMETRY,
    Event,
    channel_values,
    circumstances,
    few_channels,
)
from convfuzz.modelcheck.pytorch.recorder.observer import Observer
from convfuzz.modelcheck.pytorch.recorder.sites import Sites
from convfuzz.targets.pytorch import operators

_BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
_PLAIN = re.compile(rf"aten::(_convolution|convolution_backward|({'|'.join(operators.BACKENDS)})(\.\w+)?)")
_QUANTIZED = re.compile(r"quantized::conv(_transpose)?\dd(_relu)?(\.new)?")
_PACKING = re.compile(r"quantized::conv(_transpose)?\dd_prepack")
# These call the plain ones, or only prepare or describe weights.
_HARMLESS = re.compile(
    r"aten::_?convolution(_backward)?(\.\w+)?|.*(pack|reorder).*"
    r"|quantized::\w+_(stride|padding|dilation|groups|transpose)"
)
_OTHERS = re.compile(r"(aten|_?quantized|onednn|mkldnn\w*|prepacked)::\w*conv(?!ert).*|aten::to_mkldnn")
_NO_GEOMETRY = {"dilation": [1], "output_padding": [0]}
_DIFFERENTIATED = ("input", "weight", "bias")


class Hooks:
    """In force until `remove`."""

    def __init__(self, observer: Observer) -> None:
        self._observer, self._sites = observer, Sites()
        self._thread = threading.local()
        self._libraries: dict[str, Any] = {}
        self._engines: dict[int, str] = {}
        """The engine that packed each quantized weight, by the weight's address. That engine runs it."""
        self._compiler = CompilerHooks(observer, self._sites, self._unobserved)
        hooks = {
            _PLAIN: self._convolution,
            _QUANTIZED: self._quantized,
            _PACKING: self._packing,
            _HARMLESS: None,
            _OTHERS: self._bypass,
        }
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key
        for name in torch._C._dispatch_get_all_op_names():
            if "conv" not in name and "mkldnn" not in name:
                continue
            hook = next((hook for pattern, hook in hooks.items() if pattern.fullmatch(name)), None)
            # Autograd takes a composite operator apart, and the hooks see its parts.
            if hook and not any(
                has_kernel(name, key) for key in ("BackendSelect", "CompositeImplicitAutograd")
            ):
                space, operator, *overload = re.split(r"::|\.", name)
                packet = getattr(getattr(torch.ops, space), operator)
                self._register(getattr(packet, "".join(overload) or "default"), hook)

    def remove(self) -> None:
        self._compiler.remove()
        for library in self._libraries.values():
            library._destroy()

    def _register(self, operator: Any, hook: Callable[..., Any]) -> None:
        if operator.namespace not in self._libraries:
            self._libraries[operator.namespace] = torch.library.Library(operator.namespace, "IMPL")

        def kernel(keys: Any, *arguments: Any, **keywords: Any) -> Any:
            run = functools.partial(operator.redispatch, keys & _BELOW, *arguments, **keywords)
            first = arguments[0]
            if getattr(self._thread, "inside", False) or first.is_meta or not first.numel():
                return run()
            return self._unobserved(hook, operator, arguments, run)

        self._libraries[operator.namespace].impl(
            operator, _uncompiled(kernel), "BackendSelect", with_keyset=True
        )

    def _unobserved(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Calls it with the hooks off in this thread."""
        before, self._thread.inside = getattr(self._thread, "inside", False), True
        try:
            return function(*arguments, **keywords)
        finally:
            self._thread.inside = before

    def _bypass(self, operator: Any, _arguments: tuple[Any, ...], run: Callable[[], Any]) -> Any:
        self._observer.unseen(f"calls of {operator.overloadpacket}", "convfuzz can't repeat this operator")
        return run()

    def _convolution(self, operator: Any, arguments: tuple[Any, ...], run: Callable[[], Any]) -> Any:
        given = _by_name(operator, arguments)
        tensors = {name: value for name, value in given.items() if isinstance(value, torch.Tensor)}
        x, w, name = tensors["input"], tensors["weight"], operator.overloadpacket.__name__
        is_backward, is_backend = operators.is_backward(name), name in operators.BACKENDS
        # A backend's operator may take an input without a batch, or a weight as a matrix.
        if x.layout != torch.strided or w.layout != torch.strided or (is_backend and x.dim() != w.dim()):
            return self._bypass(operator, arguments, run)
        if x.is_cpu and torch.jit.onednn_fusion_enabled():
            why = "after a graph's first runs, its kernels take over without any operator to record"
            self._observer.unseen("graphs of TorchScript's oneDNN fuser", why)
        site = self._sites.of_call(is_backward)
        wanted = [torch.is_grad_enabled() and _needs_gradient(tensors.get(each)) for each in _DIFFERENTIATED]
        if any(wanted):
            self._sites.remember(site)
        # A depthwise operator has a group for each channel, and no argument that says so.
        groups = x.shape[1] if "depthwise" in name else 1
        stated = {**_NO_GEOMETRY, "groups": groups, "transposed": operators.is_transposed(name), **given}
        event = {
            **site._replace(functional=site.functional and not is_backend)._asdict(),
            **{each: stated[each] for each in GEOMETRY},
            "operator": name if is_backend else "",
            "backward": is_backward,
            "gradients": list(given.get("output_mask", [True] * 3 if is_backward else wanted)),
            **circumstances(tensors, given),
        }
        return self._observer.call(event, tensors, run)

    def _packing(self, _operator: Any, _arguments: tuple[Any, ...], run: Callable[[], Any]) -> Any:
        packed = run()
        self._engines[hash(packed)] = torch.backends.quantized.engine
        return packed

    def _quantized(self, operator: Any, arguments: tuple[Any, ...], run: Callable[[], Any]) -> Any:
        # An older form of the operator also takes the geometry, and ignores it.
        x, packed, *_, scale, zero = arguments
        try:
            w, bias = packed.unpack()
        except RuntimeError:  # QNNPACK can be told to release the weights once they are packed.
            return self._bypass(operator, arguments, run)
        rank, switch = x.dim() - 2, torch.backends.quantized
        if not x.is_cpu or x.dtype != torch.quint8 or w.dtype != torch.qint8 or w.dim() != max(x.dim(), 4):
            return self._bypass(operator, arguments, run)
        # One spatial axis is packed as the second of two.
        weight = w.int_repr().contiguous()
        tensors = {"input": x.int_repr(), "weight": weight.squeeze(2) if rank == 1 else weight}
        tensors |= {} if bias is None else {"bias": bias}
        channels = channel_values(w)
        event = {
            **self._sites.of_call(False)._asdict(),
            **{name: getattr(packed, name)()[-rank:] for name in ("stride", "padding", "dilation")},
            "output_padding": packed.output_padding()[-rank:],
            "transposed": packed.transpose(),
            "groups": packed.groups(),
            "backward": False,
            "gradients": [False] * 3,
            **circumstances(tensors, {}),
            "quantized": {
                # Weights that TorchScript has loaded were packed without an operator to hook.
                "engine": self._engines.get(hash(packed), switch.engine),
                "built": switch.supported_engines,
                "relu": "relu" in operator.name(),
                "input": (x.q_scale(), x.q_zero_point()),
                "output": (scale, zero),
                **few_channels(channels),
            },
        }
        return self._observer.call(event, tensors | channels, run)


def _by_name(operator: Any, arguments: tuple[Any, ...]) -> Event:
    """The dispatcher leaves out the last arguments if they have their defaults."""
    declared = [each for each in operator._schema.arguments if not each.kwarg_only]
    values = (*arguments, *(each.default_value for each in declared[len(arguments) :]))
    return {each.name.replace("self", "input"): value for each, value in zip(declared, values, strict=True)}


def _needs_gradient(tensor: Any) -> bool:
    return tensor is not None and bool(tensor.requires_grad)


def _uncompiled(function: Callable[..., Any]) -> Any:
    """Keeps torch.compile out of `function` and of all that it calls."""
    frames = torch._C._dynamo.eval_frame
    if not hasattr(frames, "set_code_exec_strategy"):
        return torch.compiler.disable(function)  # It takes seconds to import.
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function
