"""Describes each convolution that PyTorch is about to run, from inside its dispatcher.

The hooks sit below autograd and autocast, and above the device's kernels. There they see every thread, both
directions and the final types, and cost other operations nothing. This file runs inside a user's script, so
it imports nothing of convfuzz.
"""

import atexit
import contextlib
import functools
import itertools
import json
import os
import re
import sys
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch

Event = dict[str, Any]
Handler = Callable[[Event, dict[str, Any], Callable[[], Any]], Any]
"""Gets a call's description, its tensors and a function that runs it. Returns the call's result."""

COMPILED = "graphs of torch.compile"
_FORWARD = torch.ops.aten._convolution.default
_BACKWARD = torch.ops.aten.convolution_backward.default
_GEOMETRY = ("stride", "padding", "dilation", "transposed", "output_padding", "groups")
_BELOW = torch._C._dispatch_keyset_full_after(torch._C.DispatchKey.BackendSelect)
_QUANTIZED = re.compile(r"quantized::conv(_transpose)?\dd(_relu)?(\.new)?")
_PACKING = re.compile(r"quantized::conv(_transpose)?\dd_prepack")
# Other operators that compute a convolution without passing through the first two.
_BYPASSES = re.compile(
    r"aten::((cudnn|mkldnn|miopen)_convolution\w*|conv_tbc|to_mkldnn)"
    r"|(_?quantized::conv(_transpose)?\dd(_add)?(_relu)?(_dynamic)?|onednn::qconv\w*pointwise|mkldnn::_conv\w+)"
    r"(\.\w+)?"
)
# What decides which kernels PyTorch's libraries pick.
_VARIABLES = re.compile(
    r"(ONEDNN|DNNL|MKLDNN|MKL|CUDNN|TORCH_CUDNN|ATEN|NVIDIA_TF32)_\w+|CUDA_VISIBLE_DEVICES"
)
# So many channels' scales stand for a layer's in its description, which keeps that short.
_TOLD_CHANNELS = 7
# The widest load of a kernel.
_ALIGNMENT = 16
# Far more convolutions than lie between a forward call and its backward call.
_MOST_NODES = 2**16
# Longer than `convfuzz model` waits before it kills a script's processes.
_CHILD_WAIT_SECONDS = 30
_TORCH = str(Path(torch.__file__).parent) + os.sep
_LAYERS_FILE = torch.nn.modules.conv.__file__


class _Site(NamedTuple):
    layer: str
    place: str
    """The calling line, outside PyTorch."""
    functional: bool
    """Whether the call goes through a function such as F.conv2d, which a remedy can wrap."""


class Hooks:
    """In force until `remove`. `unseen` is told of convolutions that can't be described."""

    def __init__(self, handle: Handler, unseen: Callable[[str], None]) -> None:
        self._handle, self._unseen = handle, unseen
        self._thread = threading.local()
        self._names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._first_model: tuple[type, weakref.ref[Any]] | None = None
        self._nodes: dict[int, _Site] = {}
        self._libraries: dict[str, Any] = {}
        self._engines: dict[int, str] = {}
        """The engine that packed each quantized weight, by the weight's address. That engine runs it."""
        self._register(_FORWARD, self._convolution)
        self._register(_BACKWARD, self._convolution)
        hooks = {_QUANTIZED: self._quantized, _PACKING: self._packing, _BYPASSES: self._bypass}
        for name in torch._C._dispatch_get_all_op_names():
            hook = next((hook for pattern, hook in hooks.items() if pattern.fullmatch(name)), None)
            if hook and not torch._C._dispatch_has_kernel_for_dispatch_key(name, "BackendSelect"):
                space, operator, *overload = re.split(r"::|\.", name)
                packet = getattr(getattr(torch.ops, space), operator)
                self._register(getattr(packet, "".join(overload) or "default"), hook)

    def remove(self) -> None:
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
            self._thread.inside = True
            try:
                return hook(operator, arguments, run)
            finally:
                self._thread.inside = False

        self._libraries[operator.namespace].impl(
            operator, _uncompiled(kernel), "BackendSelect", with_keyset=True
        )

    def _bypass(self, operator: Any, _arguments: tuple[Any, ...], run: Callable[[], Any]) -> Any:
        self._unseen(f"calls of {operator.overloadpacket}")
        return run()

    def _convolution(self, operator: Any, arguments: tuple[Any, ...], run: Callable[[], Any]) -> Any:
        given = {each.name: value for each, value in zip(operator._schema.arguments, arguments, strict=False)}
        tensors = {name: value for name, value in given.items() if isinstance(value, torch.Tensor)}
        x, w = tensors["input"], tensors["weight"]
        if x.layout != torch.strided:
            return self._bypass(operator, arguments, run)
        if x.is_cpu and torch.jit.onednn_fusion_enabled():
            # After a graph's first runs, the fuser's kernels take over without any operator to hook.
            self._unseen("graphs of TorchScript's oneDNN fuser")
        wanted = [torch.is_grad_enabled() and each.requires_grad for each in (x, w)]
        site = self._site(operator is _BACKWARD)
        if torch.is_grad_enabled() and any(each.requires_grad for each in tensors.values()):
            # Autograd has just made the node that will call us back.
            self._nodes[torch.autograd._get_sequence_nr() - 1] = site
            if len(self._nodes) > _MOST_NODES:
                del self._nodes[next(iter(self._nodes))]
        event = {
            **site._asdict(),
            **{name: given[name] for name in _GEOMETRY},
            "backward": operator is _BACKWARD,
            "gradients": list(given.get("output_mask", wanted))[:2],
            **_circumstances(tensors),
        }
        return self._handle(event, tensors, run)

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
        channels = _channel_values(w)
        event = {
            **self._site(False)._asdict(),
            **{name: getattr(packed, name)()[-rank:] for name in ("stride", "padding", "dilation")},
            "output_padding": packed.output_padding()[-rank:],
            "transposed": packed.transpose(),
            "groups": packed.groups(),
            "backward": False,
            "gradients": [False, False],
            **_circumstances(tensors),
            "quantized": {
                # Weights that TorchScript has loaded were packed without an operator to hook.
                "engine": self._engines.get(hash(packed), switch.engine),
                "built": switch.supported_engines,
                "relu": "relu" in operator.name(),
                "input": (x.q_scale(), x.q_zero_point()),
                "output": (scale, zero),
                **_few_channels(channels),
            },
        }
        return self._handle(event, tensors | channels, run)

    def _site(self, backward: bool) -> _Site:
        node = torch._C._current_autograd_node()
        # Checkpointing runs forward calls under any node.
        if node is not None and (backward or node.name().startswith("ConvolutionBackwardBackward")):
            site = self._nodes.get(node._sequence_nr())
            if site is not None:
                return site if backward else _Site(f"{site.layer} (second order)", site.place, False)
        frames = [frame for frame in _frames() if frame.f_code.co_filename != __file__]
        outside = [frame for frame in frames if not frame.f_code.co_filename.startswith(_TORCH)]
        place = f"{Path(outside[0].f_code.co_filename).name}:{outside[0].f_lineno}" if outside else "backward"
        functional = bool(outside) and (
            frames[0] is outside[0] or frames[0].f_code.co_filename == _LAYERS_FILE
        )
        modules = [
            frame.f_locals["self"]
            for frame in frames
            if frame.f_code.co_varnames[:1] == ("self",)
            and isinstance(frame.f_locals.get("self"), torch.nn.Module)
        ]
        if not modules:
            return _Site(place, place, functional)
        name = self._name(modules)
        if not any(kind.__name__ == "_ConvNd" for kind in type(modules[0]).__mro__):  # Also a quantized one.
            name = f"{name} ({place})" if name else place
        elif not name and outside:
            name = next((key for key, value in outside[0].f_locals.items() if value is modules[0]), place)
        return _Site(name, place, functional)

    def _name(self, modules: list[Any]) -> str:
        """The innermost module's name in the outermost that holds it. Later models' names get a prefix."""
        layer = modules[0]
        if layer not in self._names:
            holders = ((model, *each) for model in reversed(modules) for each in model.named_modules())
            model, name, _ = next(each for each in holders if each[2] is layer)
            if name:
                kind, first = self._first_model = self._first_model or (type(model), weakref.ref(model))
                if type(model) is not kind or first() not in (model, None):
                    name = f"{type(model).__name__}.{name}"
            self._names[layer] = name
        return self._names[layer]


def _uncompiled(function: Callable[..., Any]) -> Any:
    """Keeps torch.compile out of `function` and of all that it calls."""
    frames = torch._C._dynamo.eval_frame
    if not hasattr(frames, "set_code_exec_strategy"):
        return torch.compiler.disable(function)  # It takes seconds to import.
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))
    return function


def _frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        frame = frame.f_back


def _circumstances(tensors: dict[str, Any]) -> Event:
    """What a call's description says of its tensors, its device and PyTorch's settings."""
    x, w = tensors["input"], tensors["weight"]
    return {
        "tensors": {name: _described(each) for name, each in tensors.items()},
        "channels_last": _runs_channels_last(x, w),
        "device": str(x.device),
        "device_model": torch.cuda.get_device_name(x.device) if x.is_cuda else str(x.device),
        "threads": torch.get_num_threads(),
        "switches": _switches(x.is_cuda),
        "variables": _variables(),
    }


def _channel_values(w: Any) -> dict[str, Any]:
    """A quantized weight's scales and zero points: one of each, or one for each channel."""
    if w.qscheme() in (torch.per_tensor_affine, torch.per_tensor_symmetric):
        return {"wscale": torch.tensor([w.q_scale()]), "wzero": torch.tensor([w.q_zero_point()])}
    return {"wscale": w.q_per_channel_scales(), "wzero": w.q_per_channel_zero_points().long()}


def _few_channels(channels: dict[str, Any]) -> Event:
    """All channels' values, or those of a few that are spread from the least scale to the largest."""
    count = len(channels["wscale"])
    if count > _TOLD_CHANNELS:
        told = channels["wscale"].argsort(stable=True)[torch.linspace(0, count - 1, _TOLD_CHANNELS).long()]
        channels = {name: values[told] for name, values in channels.items()}
    return {name: values.tolist() for name, values in channels.items()}


def _described(tensor: Any) -> Event:
    return {
        "shape": tuple(tensor.shape),
        "strides": tensor.stride(),
        "type": str(tensor.dtype).removeprefix("torch."),
        "address": tensor.data_ptr() % _ALIGNMENT,
    }


def _runs_channels_last(x: Any, w: Any) -> bool:
    """PyTorch copies both tensors to that format if either has it. One axis gets a second of size 1 first."""
    if x.dim() == 3 == w.dim():
        candidates = [each.unsqueeze(2) for each in ((x, w) if x.is_contiguous() else (w,))]
    else:
        candidates = [x, w]
    suggested = map(torch._prims_common.suggest_memory_format, candidates)
    return any(each != torch.contiguous_format for each in suggested)


def _switches(on_gpu: bool) -> Event:
    backends, always = torch.backends, torch.are_deterministic_algorithms_enabled()
    if not on_gpu:
        precision = getattr(getattr(backends.mkldnn, "conv", None), "fp32_precision", "none")
        return {
            "library": backends.mkldnn.enabled,
            "nnpack": torch._C._get_nnpack_enabled(),
            "deterministic": always or getattr(backends.mkldnn, "deterministic", False),
            "narrowed": precision not in ("none", "ieee"),
        }
    # From PyTorch 2.9 on, reading allow_tf32 raises once the newer switch was used.
    newer = getattr(backends.cudnn, "conv", None)
    return {
        "library": backends.cudnn.enabled,
        "tf32": newer.fp32_precision == "tf32" if newer else backends.cudnn.allow_tf32,
        "deterministic": always or backends.cudnn.deterministic,
        "benchmark": backends.cudnn.benchmark,
        "benchmark_limit": backends.cudnn.benchmark_limit or 0,
        "depthwise_kernel": getattr(backends.cudnn, "depthwise_kernel", "auto"),
    }


@functools.cache
def _variables() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if _VARIABLES.fullmatch(name)}


def compiled_graphs() -> int:
    """How many graphs torch.compile has made in this process."""
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", None)
    return int(counters["stats"]["unique_graphs"]) if counters else 0


class _Reporter:
    """Writes a script's events to the pipe that `convfuzz model` reads, and keeps the tensors of one step."""

    def __init__(self, folder: Path, step: str) -> None:
        self._folder, self._step = folder, step
        self._turns: Counter[tuple[str, bool]] = Counter()
        self._files = itertools.count()
        self._pipe = os.open(folder / "events", os.O_WRONLY | os.O_NONBLOCK)
        os.set_blocking(self._pipe, True)

    def call(self, event: Event, tensors: dict[str, Any], run: Callable[[], Any]) -> Any:
        self.look_for_graphs()
        self._turns[event["layer"], event["backward"]] += 1
        turn = self._turns[event["layer"], event["backward"]]
        self._send("call", call=event, turn=turn)
        try:
            result = run()
        except Exception:
            self._send("raised")
            raise
        results = {"output": result.int_repr() if "quantized" in event else result}
        if event["backward"]:
            names = ("grad_input", "grad_weight")
            results = dict(itertools.compress(zip(names, result, strict=False), event["gradients"]))
        self._send("returned")
        if self._step == str(turn) or (
            self._step == "nan" and not all(each.isfinite().all() for each in results.values())
        ):
            self._send("tensors", call=event, turn=turn, file=self._keep(tensors | results))
            self._step = self._step.replace("nan", "")
        return result

    def unseen(self, what: str) -> None:
        self._send("unseen", what=what)

    def look_for_graphs(self) -> None:
        if compiled_graphs():
            self.unseen(COMPILED)

    def _keep(self, tensors: dict[str, Any]) -> str:
        import numpy as np

        file = self._folder / f"{os.getpid()}-{next(self._files)}.npz"
        hosted = {name: each.detach().cpu() for name, each in tensors.items()}
        # NumPy has no bf16, and f32 holds all its values.
        np.savez(
            file,
            **{name: (t.float() if t.dtype == torch.bfloat16 else t).numpy() for name, t in hosted.items()},
        )
        return str(file)

    def _send(self, kind: str, **fields: Any) -> None:
        line = json.dumps({"kind": kind, "thread": threading.get_native_id(), **fields})
        try:
            os.write(self._pipe, f"{line}\n".encode())
        except BrokenPipeError:
            # The reader has seen enough. At a convolution the script is in no write of its own, and without
            # its `finally` clauses it can't save an untrained model over a trained one.
            if os.getpid() != os.getsid(0):
                # A child waits to be killed with the script, which would otherwise go on without it.
                time.sleep(_CHILD_WAIT_SECONDS)
            os._exit(0)


def report() -> None:
    """Reports this process's convolutions for the rest of its life, if `convfuzz model` still listens."""
    with contextlib.suppress(KeyError, OSError):
        reporter = _Reporter(Path(os.environ["CONVFUZZ_MODEL_FOLDER"]), os.environ["CONVFUZZ_MODEL_STEP"])
        atexit.register(reporter.look_for_graphs)
        Hooks(reporter.call, reporter.unseen)
