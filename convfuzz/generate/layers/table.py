"""Reads table.txt, which tools/write_layers.py derives from the definitions of published models."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

from convfuzz.case.case import Case, Shape
from convfuzz.case.kinds import DType, Op


@dataclass(frozen=True)
class Layer:
    """One convolution of a published model, at one size of the model's input."""

    model: str
    """Its library and its name there, as in torchvision/resnet50."""
    kind: str
    """Such as vision or audio."""
    most_batch: int
    """A large batch of that model for one device."""
    name: str
    w: Shape
    size: Shape
    """The spatial sizes of x. For a transposed layer, x is its output."""
    stride: Shape
    pad: Shape
    dilation: Shape
    groups: int
    marks: frozenset[str]
    """Among bias, transposed and first. A first layer's input needs no gradient."""

    @property
    def forward(self) -> Op:
        """The pass that computes the layer's output."""
        return Op.DGRAD if "transposed" in self.marks else Op.FWD

    @property
    def passes(self) -> tuple[Op, ...]:
        return (self.forward, Op.WGRAD) if "first" in self.marks else tuple(Op)

    def is_run_with(self, op: Op, dtype: str, fuse: str) -> bool:
        """Whether anybody runs this pass so. Only a forward pass has a bias or an 8-bit type."""
        if op is not self.forward:
            return op in self.passes and fuse == "none" and DType(dtype).itemsize > 1
        return fuse == "none" or (fuse == "bias" and "bias" in self.marks)

    @cached_property
    def positions(self) -> int:
        """Of y, in one example."""
        axes = zip(self.size, self.w[2:], self.stride, self.pad, self.dilation, strict=True)
        return math.prod(
            (size + 2 * pad - (taps - 1) * dilation - 1) // stride + 1
            for size, taps, stride, pad, dilation in axes
        )

    def work(self, batch: int) -> int:
        return batch * self.positions * math.prod(self.w)

    def elements(self, batch: int) -> int:
        """Of its largest tensor."""
        x, y = self.w[1] * self.groups * math.prod(self.size), self.w[0] * self.positions
        return max(batch * x, batch * y, math.prod(self.w))

    def case(self, op: str, batch: int, **settings: Any) -> Case:
        x = (batch, self.w[1] * self.groups, *self.size)
        steps: dict[str, Any] = {"stride": self.stride, "pad_before": self.pad, "dilation": self.dilation}
        return Case(op, x, self.w, groups=self.groups, **steps, **settings)


@cache
def models() -> dict[str, list[Layer]]:
    """Each model's layers, by its name."""
    lines = Path(__file__).with_name("table.txt").read_text().splitlines()
    found: dict[str, list[Layer]] = defaultdict(list)
    model = kind = batch = ""
    for line in (each for each in lines if not each.startswith("#")):
        if line.startswith(" "):
            found[model] += _layers(model, kind, int(batch), line)
        else:
            model, kind, batch, _ = line.split()
    return dict(found)


def _layers(model: str, kind: str, batch: int, line: str) -> Iterator[Layer]:
    name, shape, sizes, *rest = line.split()
    w, keys = _numbers(shape, "x"), dict(word.split("=") for word in rest if "=" in word)
    stride, pad, dilation = (
        _on_each_axis(keys.get(key, plain), len(w) - 2)
        for key, plain in (("stride", "1"), ("pad", "0"), ("dilation", "1"))
    )
    groups, marks = int(keys.get("groups", 1)), frozenset(word for word in rest if "=" not in word)
    for size in dict.fromkeys(sizes.split(",")):
        yield Layer(model, kind, batch, name, w, _numbers(size, "x"), stride, pad, dilation, groups, marks)


def layer_of(case: Case) -> Layer | None:
    """A published layer of which this case is a pass, with nothing but a type, a layout and maybe a bias."""
    for layer in _by_shape().get((case.w, case.x[2:]), ()):
        is_usual = case.x[0] <= layer.most_batch and case.layout != "chwn" and case.dtype != "f64"
        if is_usual and layer.is_run_with(case.op, case.dtype, case.fuse):
            free = {
                name: getattr(case, name) for name in ("dtype", "layout", "fuse", "threads", "seed", "plan")
            }
            if layer.case(case.op, case.x[0], **free) == case:
                return layer
    return None


@cache
def distinct_layers() -> list[Layer]:
    """Each convolution once, however many models have it."""
    found: dict[tuple[object, ...], Layer] = {}
    for layer in (each for layers in models().values() for each in layers):
        found.setdefault((layer.w, layer.size, layer.stride, layer.pad, layer.dilation, layer.marks), layer)
    return list(found.values())


@cache
def _by_shape() -> dict[tuple[Shape, Shape], list[Layer]]:
    found = defaultdict(list)
    for layers in models().values():
        for layer in layers:
            found[layer.w, layer.size].append(layer)
    return found


def _numbers(text: str, between: str) -> Shape:
    return tuple(map(int, text.split(between)))


def _on_each_axis(text: str, rank: int) -> Shape:
    values = _numbers(text, ",")
    return values * (rank // len(values))
