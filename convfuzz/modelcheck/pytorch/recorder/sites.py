"""Names the layer and the line that a convolution comes from, also in graphs of torch.compile."""

import json
import linecache
import re
import sys
import weakref
from pathlib import Path
from types import FrameType
from typing import Any, NamedTuple

import torch

from convfuzz.modelcheck.pytorch.recorder.descriptions import runs_channels_last

MARK = "convfuzz site:"
"""Starts a comment in Inductor's code, with the site of the convolution that follows."""
# Inductor may put its own comments and assertions in between.
_LINES_FROM_MARK = 8
# Far more convolutions than lie between a forward call and its backward call.
_MOST_NODES = 2**16
_RECORDER = str(Path(__file__).parent)
_TORCH = f"{Path(torch.__file__).parent}/"
_LAYERS_FILE = torch.nn.modules.conv.__file__
_TRACED_LINE = re.compile(r'File "([^"]*)", line (\d+)')
# Dynamo names a module as in L['self'].blocks[0]._modules['conv'].
_PATH_WORD = re.compile(r"\w+")
_TRACED = frozenset({"stack_trace", "nn_module_stack", "fwd_nn_module_stack"})
_NO_NAMES = ("L", "G", "getattr", "self", "fn", "_modules", "_orig_mod")


class Site(NamedTuple):
    layer: str
    place: str
    """The calling line, outside PyTorch."""
    functional: bool
    """Whether the call goes through a function such as F.conv2d, which a remedy can wrap."""
    compiled: bool = False
    """Whether Inductor chooses the formats of its tensors."""
    written_channels_last: bool = False
    """For such a call, the format that it has in the model as written."""


class Sites:
    def __init__(self) -> None:
        self._names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self._first_model: tuple[type, weakref.ref[Any]] | None = None
        self._nodes: dict[int, Site] = {}
        """The site of each of autograd's nodes, by its number."""
        self._traced: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
        """The modules that graphs may name, by their id."""
        self._written: dict[Site, bool] = {}
        """Whether each compiled convolution is written in channels-last."""

    def remember(self, site: Site) -> None:
        """Autograd has just made the node that will call the backward pass of this site."""
        self._nodes[torch.autograd._get_sequence_nr() - 1] = site
        if len(self._nodes) > _MOST_NODES:
            del self._nodes[next(iter(self._nodes))]

    def of_call(self, backward: bool) -> Site:
        """Of the call that this thread is in."""
        node = torch._C._current_autograd_node()
        # Checkpointing runs forward calls under any node.
        if node is not None and (backward or node.name().startswith("ConvolutionBackwardBackward")):
            site = self._nodes.get(node._sequence_nr())
            if site is not None:
                return site if backward else Site(f"{site.layer} (second order)", site.place, False)
        frames = _frames()
        outside = _outside(frames)
        if outside and (site := _marked_site(outside[0]) or self._interpreted_site(outside[0])):
            return site
        place = _place(outside[0].f_code.co_filename, outside[0].f_lineno) if outside else "backward"
        functional = bool(outside) and (
            frames[0] is outside[0] or frames[0].f_code.co_filename == _LAYERS_FILE
        )
        return Site(self._layer(_modules(frames), place, outside), place, functional)

    def of_node(self, node: Any) -> Site:
        """Of a convolution in a graph, while the code that has made or called the graph is under way."""
        lines = _TRACED_LINE.findall(node.meta.get("stack_trace") or "")
        place = next((_place(*each) for each in reversed(lines) if not each[0].startswith(_TORCH)), "")
        # The graph's own code is no line of the user's.
        frames = [frame for frame in _frames() if _graph_of(frame) is None]
        outside = _outside(frames)
        place = place or (
            _place(outside[0].f_code.co_filename, outside[0].f_lineno) if outside else "backward"
        )
        stack = node.meta.get("nn_module_stack") or node.meta.get("fwd_nn_module_stack") or {}
        if not stack:
            return Site(self._layer(_modules(frames), place, outside), place, True)
        key, (path, kind) = list(stack.items())[-1]
        if (layer := self._traced_module(key, frames)) is not None:
            holders = [self._traced_module(each, frames) for each in reversed(stack)]
            modules = [layer, *(each for each in holders if each is not None), *_modules(frames)]
            return Site(self._layer(modules, place, outside), place, True)
        name = ".".join(word for word in _PATH_WORD.findall(path) if word not in _NO_NAMES)
        return Site(name if name and _is_layer(kind) else f"{name} ({place})".lstrip(), place, True)

    def of_lowered_node(self, node: Any) -> Site:
        """Of a convolution that Inductor is compiling. A backward graph has only Inductor's formats."""
        site = self.of_node(node)
        if "backward" not in str(node.target):
            x, w = (_concrete(each.meta["val"]) for each in node.args[:2])
            self._written[site] = runs_channels_last(x, w)
        return site._replace(compiled=True, written_channels_last=self._written.get(site, True))

    def _interpreted_site(self, frame: FrameType) -> Site | None:
        """The backends `eager` and `aot_eager` run a graph as Python, with a line for each node."""
        graph = _graph_of(frame)
        index = (getattr(graph, "_lineno_map", None) or {}).get(frame.f_lineno - frame.f_code.co_firstlineno)
        node = None if index is None else list(graph.graph.nodes)[index]
        if node is None or node.op != "call_function" or _TRACED.isdisjoint(node.meta):
            return None
        # torch.compile would trace a remedy's wrapper too. An exported program has been traced for good.
        return self.of_node(node)._replace(functional=not hasattr(graph, "range_constraints"))

    def _traced_module(self, key: str, frames: list[FrameType]) -> Any:
        """Dynamo's key for a module is its id, and the callers' frames hold it or a module around it."""
        address = key.partition("@")[0]
        if not address.isdigit():
            return None
        if int(address) not in self._traced:
            held = (value for frame in _outside(frames) for value in frame.f_locals.values())
            for model in (*_modules(frames), *(each for each in held if _is_module(each))):
                self._traced.update((id(each), each) for each in model.modules())
        return self._traced.get(int(address))

    def _layer(self, modules: list[Any], place: str, outside: list[FrameType]) -> str:
        """`modules` are those that the call is in, from the innermost on."""
        if not modules:
            return place
        name = self._name(modules)
        if not _is_layer(type(modules[0])):
            return f"{name} ({place})" if name else place
        if not name and outside:
            variables = outside[0].f_locals.items()
            name = self._names[modules[0]] = next((key for key, each in variables if each is modules[0]), "")
        return name or place

    def _name(self, modules: list[Any]) -> str:
        """The innermost module's name in the outermost that holds it. Later models' names get a prefix."""
        layer = modules[0]
        if layer not in self._names:
            models = (getattr(each, "_orig_mod", each) for each in reversed(modules))
            holders = ((model, *each) for model in models for each in model.named_modules())
            model, name, _ = next((each for each in holders if each[2] is layer), (layer, "", layer))
            if name:
                kind, first = self._first_model = self._first_model or (type(model), weakref.ref(model))
                if type(model) is not kind or first() not in (model, None):
                    name = f"{type(model).__name__}.{name}"
            self._names[layer] = name.replace("_orig_mod.", "")
        return self._names[layer]


def _frames() -> list[FrameType]:
    """This thread's, from the innermost on, without the recorder's own."""
    frames = []
    frame: FrameType | None = sys._getframe(1)
    while frame:
        if not frame.f_code.co_filename.startswith(_RECORDER):
            frames.append(frame)
        frame = frame.f_back
    return frames


def _outside(frames: list[FrameType]) -> list[FrameType]:
    """Those of neither PyTorch nor Python's own library, such as contextlib."""
    own = (frame for frame in frames if not frame.f_code.co_filename.startswith(_TORCH))
    return [frame for frame in own if frame.f_globals.get("__name__") not in sys.stdlib_module_names]


def _modules(frames: list[FrameType]) -> list[Any]:
    selves = (frame.f_locals.get("self") for frame in frames if frame.f_code.co_varnames[:1] == ("self",))
    return [each for each in selves if _is_module(each)]


def _is_module(value: Any) -> bool:
    """`isinstance` would ask a lazy proxy for its class, and so wake it."""
    return issubclass(type(value), torch.nn.Module)


def _is_layer(kind: Any) -> bool:
    """Also a quantized one."""
    return any(each.__name__ == "_ConvNd" for each in getattr(kind, "__mro__", ()))


def _graph_of(frame: FrameType) -> Any:
    owner = frame.f_locals.get("self") if frame.f_code.co_varnames[:1] == ("self",) else None
    return owner if issubclass(type(owner), torch.fx.GraphModule) else None


def _place(file: str, line: int | str) -> str:
    return f"{Path(file).name}:{line}"


def _marked_site(frame: FrameType) -> Site | None:
    if "extern_kernels" not in frame.f_globals:  # Inductor's code imports it.
        return None
    for number in range(frame.f_lineno - 1, frame.f_lineno - _LINES_FROM_MARK, -1):
        _, mark, site = linecache.getline(frame.f_code.co_filename, number).partition(MARK)
        if mark:
            return Site(*json.loads(site))
    return None


def _concrete(traced: Any) -> Any:
    """A tensor without data, with the sizes that a traced one had in the call that was compiled."""
    shape, strides = ([hinted(each) for each in numbers] for numbers in (traced.shape, traced.stride()))
    with torch.utils._python_dispatch._disable_current_modes():
        return torch.empty_strided(shape, strides, device="meta")


def hinted(size: Any) -> int:
    """A traced size as it was in the call that was compiled, without making the graph depend on that."""
    return size if isinstance(size, int) else int(size.node.hint or 1)
