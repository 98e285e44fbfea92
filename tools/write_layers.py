"""Writes the table of published layers, convfuzz/generate/layers/table.txt, from the models' definitions.

Each model is built on PyTorch's meta device, so it needs no weights and no network. This takes about five
minutes, in an environment with torch, torchvision, timm, transformers and diffusers.
"""

import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

os.environ["HF_HUB_OFFLINE"] = "1"

import torch
from published_models import Model, Shape, models
from torch.utils._python_dispatch import TorchDispatchMode

TABLE = Path(__file__).parents[1] / "convfuzz/generate/layers/table.txt"
SOURCES = {
    "torchvision": "BSD-3-Clause",
    "timm": "Apache-2.0",
    "transformers": "Apache-2.0",
    "diffusers": "Apache-2.0",
}
HEAD = """\
# The convolutions of published models. tools/write_layers.py writes this file from the models' definitions in
# {sources}.
# A model: its name, its kind, a large batch for one device, and the sizes of the inputs that it was given.
# Below it, each distinct layer: its name, w, the spatial size of x for each input, its keys and its marks.
# A transposed layer has the sizes of the convolution whose input gradient it computes.
"""


class Call(NamedTuple):
    layer: str
    w: str
    size: str
    rest: str


class Recorder(TorchDispatchMode):
    """Notes each convolution, under the name of the innermost module that is running."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self.calls: list[Call] = []
        self._running = [""]
        for name, module in model.named_modules():
            module.register_forward_pre_hook(lambda *_, name=name: self._running.append(name))
            module.register_forward_hook(self._leave)

    def _leave(self, *_: object) -> None:
        self._running.pop()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = function(*args, **(kwargs or {}))
        if function is torch.ops.aten.convolution.default:
            x, w, bias, stride, pad, dilation, transposed, _, groups = args
            keys = {
                "stride": (stride, 1),
                "pad": (pad, 0),
                "dilation": (dilation, 1),
                "groups": ([groups], 1),
            }
            words = [
                f"{key}={_each(values)}" for key, (values, plain) in keys.items() if set(values) != {plain}
            ]
            marks = {"bias": bias is not None, "transposed": transposed, "first": not self.calls}
            marks["first"] &= not x.requires_grad
            words += [mark for mark, holds in marks.items() if holds]
            size = (result if transposed else x).shape[2:]
            self.calls.append(Call(self._running[-1], _shape(w.shape), _shape(size), " ".join(words)))
        return result


def _shape(sizes: Shape) -> str:
    return "x".join(map(str, sizes))


def _each(values: Sequence[int]) -> str:
    return str(values[0]) if len(set(values)) == 1 else ",".join(map(str, values))


def lines_of(model: Model) -> Iterator[str]:
    with torch.device("meta"):
        built = model.build().eval()
        recorder, traces = Recorder(built), []
        for size in model.inputs:
            recorder.calls = []
            with recorder:
                model.call(built, size)
            traces.append(recorder.calls)
    if not traces[0]:
        raise ValueError(f"{model.name} ran no convolution.")
    yield f"{model.name} {model.kind} {model.batch} {','.join(map(_shape, model.inputs))}"
    names: dict[str, str] = {}
    for calls in zip(*traces, strict=True):
        call = calls[0]
        names.setdefault(f"{call.w} {','.join(each.size for each in calls)} {call.rest}".strip(), call.layer)
    yield from (f" {name} {line}" for line, name in names.items())


def table(chosen: Iterable[Model]) -> str:
    sources = ", ".join(f"{name} {version(name)} ({licence})" for name, licence in SOURCES.items())
    lines = []
    for model in chosen:
        print(model.name, file=sys.stderr)
        lines += lines_of(model)
    return HEAD.format(sources=sources) + "\n".join(lines) + "\n"


if __name__ == "__main__":
    TABLE.write_text(table(models()))
