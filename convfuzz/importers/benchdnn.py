"""benchdnn's commands, the lines that it prints, its batch files and bare problem descriptors."""

import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from convfuzz.case.case import Case
from convfuzz.errors import InvalidCase, UserError
from convfuzz.importers import onednn_problem
from convfuzz.importers.benchdnn_options import DRIVER, OPTIONS, parse
from convfuzz.importers.flags import words
from convfuzz.importers.records import Note, Reader, Record
from convfuzz.importers.statements import statements
from convfuzz.textfile import read_lines

_CHANNELS = re.compile(r"c(?<=[io]c)[0-9]")
_DRIVER = re.compile(r"(?<![\w-])--(?:de)?conv(?=\s|$)")
_DESCRIPTOR = re.compile(rf"(?<![\w/.-])(?=\w{{0,200}}?[io]c\d)(?:{onednn_problem.ENTRY}){{3}}")
# Other drivers have descriptors too, and a piece of a verbose line has one without its pass and types.
_NOT_A_PROBLEM = re.compile(r"--(?:ip|pool|lrn|[bg]norm|resampling)\s|_verbose,|\balg:")
_FILE_NAME = re.compile(r"(?<=--batch=)(\S+)", re.IGNORECASE)
# These steer the run or narrow the implementations. A case runs on all of them.
_IGNORED = re.compile(
    r"alg|(global-)?(skip-)?impl|mode(-modifier)?|verbose|canonical|summary|start|fast-ref(-gpu)?|mem-check"
    r"|(memory|stream)-kind|num-streams|perf-template|[\w-]+-per-prb|cold-cache|cpu-isa-hints|ctx-(init|exe)"
    r"|attr-(scratchpad|deterministic|same-pd-check)|allow-enum-tags-only|check-ref-impl|execution-mode"
)
_MAX_OPTIONS = 100
# oneDNN's own lists nest 4 deep, and open a few hundred files. Files that each name the next twice would
# open billions.
_MAX_DEPTH, _MAX_OPENED = 32, 10_000


class BenchdnnReader(Reader):
    """An option holds for the descriptors after it, also on later lines, until the next command."""

    def __init__(self, file: Path | None) -> None:
        """`file` is the one that is being read, if any."""
        self._open = [file] if file else []
        self._opened = 0
        self._options: dict[str, str] = {}

    def feed(self, number: int, line: str) -> Iterable[Record] | None:
        if "--" not in line and not _CHANNELS.search(line.lower()):
            return None
        line = _lowered(line)
        if driver := _DRIVER.search(line):
            given = _words(line[driver.start() :])
            # A script of the user's may have a --conv too.
            is_ours = (
                "benchdnn" in line
                or _DESCRIPTOR.search(line)
                or (driver.start() == 0 and all(map(_is_option, given)))
            )
            if not is_ours:
                return None
            self._options = {}
            return self._records(number, given)
        if _NOT_A_PROBLEM.search(line):
            return None
        if descriptor := _DESCRIPTOR.search(line):
            option = line.find("--", 0, descriptor.start())
            # A prefix may have dashes of its own, so an option starts with a letter.
            first = re.search(r"--[a-z]", line[option : descriptor.start()]) if option >= 0 else None
            line = line[option + first.start() if first else descriptor.start() :]
        elif not _is_option(line):
            return None
        return self._records(number, _words(line))

    def _records(self, number: int, given: list[str], inner: str | None = None) -> Iterator[Record]:
        """`inner` names the file that the words come from, if --batch led there."""
        options = self._options
        for word in given:
            name, _, value = word.removeprefix("--").partition("=")
            if name in ("conv", "deconv"):
                options[DRIVER] = name
            elif name == "reset":
                for stated in options.keys() - {DRIVER}:
                    del options[stated]
            elif name == "batch":
                yield from self._batch(number, value.strip("'\""), inner)
            elif word.startswith("--"):
                if name and not _IGNORED.fullmatch(name) and len(options) < _MAX_OPTIONS:
                    options[name] = value.strip("'\"")
            elif not re.fullmatch(r"-v\d+", word):
                # oneDNN keeps each driver's lists in a folder of its name, and they don't name it themselves.
                in_deconv = self._open and self._open[-1].absolute().parent.name == "deconv"
                implied = {DRIVER: "deconv"} if in_deconv else {}
                # A performance report goes on after a comma.
                yield Record(number, json.dumps([word.partition(",")[0], implied | options]), parse, inner)

    def _batch(self, number: int, name: str, inner: str | None) -> Iterator[Record]:
        folders = [*(each.parent for each in reversed(self._open)), Path()]
        file = next((each / name for each in folders if _is_file(each / name)), None)
        if file is None:
            yield Record(number, name, _missing, inner)
            return
        if any(map(file.samefile, self._open)):
            chain = " names ".join(each.name for each in (*self._open, file))
            raise UserError(f"The batch files go round in a circle: {chain}.")
        self._opened += 1
        if len(self._open) >= _MAX_DEPTH or self._opened > _MAX_OPENED:
            raise UserError(
                f"{file} is past the limit of --batch: {_MAX_DEPTH} files deep, and {_MAX_OPENED:,} in all."
            )
        self._open.append(file)
        for line_number, line in statements(read_lines(file)):
            yield from self._records(line_number, _words(_lowered(line)), str(file))
        self._open.pop()


def _is_option(word: str) -> bool:
    name = re.match(r"--([\w-]+)", word)
    return bool(
        name and (name[1] in (*OPTIONS, "reset", "batch", "conv", "deconv") or _IGNORED.fullmatch(name[1]))
    )


def _is_file(path: Path) -> bool:
    # Unlike Path.is_file, this takes a name that is too long for a file.
    return os.path.isfile(path)  # noqa: PTH113


def _lowered(line: str) -> str:
    """All but the names of files."""
    return "".join(part if place % 2 else part.lower() for place, part in enumerate(_FILE_NAME.split(line)))


def _words(text: str) -> list[str]:
    # A list of values may go on after a line break.
    return words(re.sub(r",\s+(?!--)", ",", text))


def _missing(name: str, _note: Note) -> Iterator[Case]:
    raise InvalidCase(f"--batch={name[:200]} names no file, beside the file that has it or in this folder.")
