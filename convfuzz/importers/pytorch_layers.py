"""A convolution layer as PyTorch prints it, with its input's size on a line before or after it."""

import re
from collections.abc import Iterator, Sequence

from convfuzz.case.case import Case, Shape, shape_text
from convfuzz.case.keys import whole
from convfuzz.case.kinds import Op
from convfuzz.errors import InvalidCase
from convfuzz.importers.records import USE_MODEL, Note, Reader, Record, wholes
from convfuzz.importers.tensors import check_output
from convfuzz.importers.transposed import padded_size

_LAYER = r"(?<![\w.])conv(transpose)?([123])d\(\s*(\d+), ?(\d+), ?(kernel_size=(?:[^()]|\([^()]*\)){1,400})\)"
_SIZE = r"(?:torch\.size\(|(?:input|shape|size)\w{0,12}(?: is|:| ?=)? ?)[\[(](\d+(?:, ?\d+){1,4})[\])]"
_PIECE = re.compile(f"{_LAYER}|{_SIZE}")
# Every layer and size has this, and looking for it is much quicker.
_LIST = re.compile(r"[\[(]\d+,")
_ARGUMENT = re.compile(r"(\w+)=(\([^)]*\)|[^,\s]+)")
_KNOWN = {"kernel_size", "stride", "padding", "dilation", "output_padding", "groups", "bias", "padding_mode"}
# A size that is further from a layer than this is some other tensor's.
_NEAR_LINES = 3


class LayerReader(Reader):
    """A layer takes a spare size just before it, or else the next one."""

    def __init__(self) -> None:
        self._layer: tuple[int, str] | None = None
        self._sizes: list[tuple[int, str]] = []
        self._in_model = False

    def feed(self, number: int, line: str) -> Sequence[Record] | None:
        if "," not in line or not _LIST.search(line):
            return None
        records: list[Record] = []
        for piece in _PIECE.finditer(line.lower()):
            if piece[6]:
                if self._layer and number - self._layer[0] <= _NEAR_LINES:
                    records.append(Record(self._layer[0], f"{self._layer[1]}\n{piece[6]}", _parse))
                    self._layer = None
                else:
                    self._sizes = [*self._sizes[-1:], (number, piece[6])]
            else:
                records += self._on_layer(number, piece[0])
        return records or None

    def _on_layer(self, number: int, text: str) -> Sequence[Record]:
        before = [size for at, size in self._sizes if number - at <= _NEAR_LINES]
        self._sizes = []
        if self._layer or self._in_model:
            # Of a whole printed model, nothing says which layer a size belongs to.
            self._in_model = True
            return self.finish()
        if before:
            return [Record(number, "\n".join([text, *before]), _parse)]
        self._layer = (number, text)
        return ()

    def finish(self) -> Sequence[Record]:
        layer, self._layer = self._layer, None
        return [Record(layer[0], "", _parse)] if layer else ()


def _parse(text: str, _note: Note) -> Iterator[Case]:
    first, *sizes = text.split("\n")
    if not (layer := re.match(_LAYER, first)):
        raise InvalidCase(
            f"A printed layer needs its input's torch.Size([...]) on the next line. {USE_MODEL}"
        )
    rank, channels, filters = int(layer[2]), whole("in_channels", layer[3]), whole("out_channels", layer[4])
    given = _input([wholes("The size", size) for size in sizes], rank, channels)
    arguments = {name: value.strip("'\"") for name, value in _ARGUMENT.findall(layer[5])}
    if unknown := arguments.keys() - _KNOWN:
        raise InvalidCase(f"A case can't have a layer's {min(unknown)[:40]}. {USE_MODEL}")

    def along(name: str, default: str) -> Shape:
        values = wholes(name, arguments.get(name, default).replace("valid", "0"))
        if len(values) not in (1, rank):
            raise InvalidCase(f"{name} has {len(values)} values, in a layer of {rank} axes.")
        return values * (rank // len(values))

    taps, stride, dilation = along("kernel_size", ""), along("stride", "1"), along("dilation", "1")
    reaches = [(count - 1) * step for count, step in zip(taps, dilation, strict=True)]
    same = arguments.get("padding") == "same"
    before = tuple(reach // 2 for reach in reaches) if same else along("padding", "0")
    after = tuple(reach - reach // 2 for reach in reaches) if same else before
    groups, lengths = whole("groups", arguments.get("groups", "1")), given[2:]
    if layer[1]:
        lengths = tuple(
            map(padded_size, lengths, taps, stride, dilation, before, along("output_padding", "0"))
        )
        channels, filters = filters, channels
    elif arguments.get("padding_mode", "zeros") != "zeros":
        # PyTorch pads a copy of the input, and convolves that.
        lengths, before, after = tuple(map(sum, zip(lengths, before, after, strict=True))), (0,), (0,)
    case = Case(
        Op.DGRAD if layer[1] else Op.FWD,
        (given[0], channels, *lengths),
        (filters, channels // max(groups, 1), *taps),
        stride=stride,
        dilation=dilation,
        pad_before=before,
        pad_after=after,
        groups=groups,
        fuse="none" if arguments.get("bias") == "false" else "bias",
    )
    if layer[1]:
        check_output(case, given)
    yield case


def _input(sizes: list[Shape], rank: int, channels: int) -> Shape:
    """The first of the sizes that the layer takes. A layer also takes one image without a batch."""
    for size in sizes:
        batched = (1,) * (len(size) == rank + 1) + size
        if len(batched) == rank + 2 and batched[1] == channels:
            return batched
    raise InvalidCase(
        f"{shape_text(sizes[0])} is no input of a layer with {channels} channels and {rank} spatial axes."
    )
