"""Cases from whatever a user has: pasted text, a file or standard input, in any format that is known."""

import hashlib
import io
import os
import re
import shlex
import sys
from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from convfuzz.account import Account
from convfuzz.case.case import Case
from convfuzz.errors import InvalidCase, UserError
from convfuzz.importers import miopen, onednn_verbose, theano
from convfuzz.importers.benchdnn import BenchdnnReader
from convfuzz.importers.cudnn_frontend import FrontendReader
from convfuzz.importers.cudnn_log import CudnnLogReader
from convfuzz.importers.errata import ErrataReader
from convfuzz.importers.messages import Messages
from convfuzz.importers.notation import find_case
from convfuzz.importers.pytorch import PytorchReader
from convfuzz.importers.pytorch_layers import LayerReader
from convfuzz.importers.records import USE_MODEL, Reader, Record
from convfuzz.importers.statements import statements
from convfuzz.importers.xla import XlaReader
from convfuzz.textfile import read_lines

# A network has hundreds of distinct convolutions, and autotuning tries tens of plans on each.
# This many hashes take about 10 MB.
MAX_REMEMBERED = 2**16

_PLAIN_CASE = re.compile(r"(?:fwd|dgrad|wgrad) x=[\w =,:./+-]*")
# A line that was meant as a case, whose error says what is wrong with it. Another tool's flag is no key.
_LIKE_A_CASE = re.compile(r"^(?:fwd|dgrad|wgrad)\b|(?<![\w-])[xw]\s*=\s*\d+\s*[x×]", re.IGNORECASE)
# What someone pastes who has a script that fails, and no shapes.
_OF_A_SCRIPT = (
    "import torch",
    "from torch",
    "nn.conv",
    "f.conv",
    "cudnn_status_",
    "cudnn error",
    "runtimeerror",
    "segmentation fault",
)
# One word with a folder or an extension. A benchdnn descriptor has those only between quotes.
PATH = re.compile(r"""(?=.*[/\\]|.*\.\w{1,6}$)[^\s=,"']+""")
_MAYBE_PATH = re.compile(r"[^\s=]+|[^\n]*(?:/[^\s=]*|\.[A-Za-z]{1,6})")
_FORMATS = (
    "a case line such as fwd x=1x3x8x8 w=4x3x3x3; a command of run_dnn_conv.py, benchdnn or MIOpenDriver; "
    "a cuDNN or oneDNN log; the cuDNN frontend's graph or errata rule, as JSON; PyTorch's cuDNN error, or a "
    "printed layer with its input's size; XLA's HLO"
)


def read_cases(
    source: str, warn: Callable[[str], None] | None = None, account: Account | None = None
) -> Iterator[Case]:
    """The cases in `source`: a file's path, `-` for standard input, or the text itself.

    Case lines come as they are written, and each case of another format once. `warn` (by default, standard
    error) hears of what is skipped or left out, and `account` gets what is skipped as unchecked.
    A bad case line, or an input without a case, is an error.
    """
    name: str | None = source
    file = None
    if source == "-":
        name = "standard input"
        lines = read_lines(sys.stdin.buffer, name)
    # Unlike Path.exists, this takes a text that is too long for a file name.
    elif os.path.lexists(source) or PATH.fullmatch(source):
        file = Path(source).expanduser() if source.startswith("~/") else Path(source)
        if file.suffix.lower() == ".onnx":
            raise UserError(f"{source} is a model. Check it with: convfuzz model {shlex.quote(source)}")
        if file.suffix.lower() in (".npy", ".npz"):
            raise UserError(f"{source} holds tensors, not cases. Put --tensors before each such file.")
        lines = read_lines(file, name)
    else:
        name = None
        lines = read_lines(io.BytesIO(os.fsencode(source)), "the text")
    warn = warn or (lambda text: print(text, file=sys.stderr))
    messages = Messages(name, "\n" in source.strip(), warn, account or Account())
    scan = _Scan(messages, file)
    for case in scan.cases(lines):
        messages.release()
        yield case
    messages.finish()
    if scan.stray and scan.is_case_file:
        raise messages.error(scan.stray[0], _why_no_case(scan.stray[1]))
    if scan.found:
        return
    if scan.is_of_a_script or (file and file.suffix == ".py"):
        raise UserError(f"There are no shapes of a convolution to read in {name or 'the text'}. {USE_MODEL}")
    if name is None and not scan.has_records and _MAYBE_PATH.fullmatch(source.strip()):
        raise UserError(
            f"Can't read {source[:200]}: no such file. Nor is it a case, such as fwd x=1x3x8x8 w=4x3x3x3."
        )
    if scan.stray and scan.strays == 1 and not scan.has_records and _LIKE_A_CASE.search(scan.stray[1]):
        raise messages.error(scan.stray[0], _why_no_case(scan.stray[1]))
    raise UserError(f"There is no convolution in {name or 'the text'}. These are understood: {_FORMATS}.")


class _Seen:
    """The texts met most recently, by hash."""

    def __init__(self) -> None:
        self._hashes: OrderedDict[bytes, None] = OrderedDict()

    def is_new(self, text: str) -> bool:
        key = hashlib.blake2b(text.encode(), digest_size=16).digest()
        known = key in self._hashes
        self._hashes[key] = None
        self._hashes.move_to_end(key)
        if len(self._hashes) > MAX_REMEMBERED:
            self._hashes.popitem(last=False)
        return not known


class _Scan:
    """One pass over an input, which offers each line to every format."""

    def __init__(self, messages: Messages, file: Path | None) -> None:
        self._messages = messages
        self._records, self._cases = _Seen(), _Seen()
        self._readers: tuple[Reader, ...] = (
            FrontendReader(),
            CudnnLogReader(),
            onednn_verbose.reader(),
            XlaReader(),
            miopen.reader(),
            theano.reader(),
            BenchdnnReader(file),
            PytorchReader(),
            LayerReader(),
            ErrataReader(),
        )
        self._has_prefixes = False
        self.found = self.has_records = self.is_of_a_script = False
        self.stray: tuple[int, str] | None = None
        """The first line in no format."""
        self.strays = 0

    @property
    def is_case_file(self) -> bool:
        """In a log, other lines are expected. Among bare case lines, they are mistakes."""
        return self.found and not self.has_records and not self._has_prefixes

    def cases(self, lines: Iterable[tuple[int, str]]) -> Iterator[Case]:
        for number, line in statements(lines):
            if _PLAIN_CASE.fullmatch(line) and " --" not in line:
                yield self._own(number, line)
                continue
            for reader in self._readers:
                if (records := reader.feed(number, line)) is not None:
                    if records:
                        yield from self._foreign(records)
                    break
            else:
                if text := find_case(line):
                    self._has_prefixes |= not line.startswith(text)
                    yield self._own(number, text)
                else:
                    self.stray = self.stray or (number, line)
                    self.strays += 1
                    if not self.found and not self.is_of_a_script:
                        self.is_of_a_script = any(map(line.lower().__contains__, _OF_A_SCRIPT))
        for reader in self._readers:
            yield from self._foreign(reader.finish())

    def _own(self, number: int, text: str) -> Case:
        self.found = True
        try:
            return Case.parse(text)
        except InvalidCase as error:
            raise self._messages.error(number, str(error)) from None

    def _foreign(self, records: Iterable[Record]) -> Iterator[Case]:
        for record in records:
            self.has_records = True
            if not self._records.is_new(record.text):
                continue
            notes: list[str] = []
            cases: list[Case] = []
            try:
                cases.extend(record.parse(record.text, notes.append))  # It may raise after some cases.
            except InvalidCase as error:
                self._messages.skip(record.number, str(error), record.file)
            for note in notes if cases else ():
                self._messages.note(record.number, note, record.file)
            self.found = self.found or bool(cases)
            yield from (case for case in cases if self._cases.is_new(str(case)))


def _why_no_case(line: str) -> str:
    try:
        Case.parse(line)
    except InvalidCase as error:
        return str(error)
    return "This line is no case."
