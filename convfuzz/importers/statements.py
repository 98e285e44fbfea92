"""The lines of an input that say something, as the readers get them."""

import re
from collections.abc import Iterable, Iterator

from convfuzz.textfile import MAX_LINE_CHARACTERS

_COMMENTS = ("#", "//")
_CODE_FENCE = re.compile(r"```\w*")
_COLOUR = re.compile(r"\x1b\[[0-9;]*[A-Za-z]")
# The programs whose commands are read, and where a shell would start another such command.
_PROGRAM = re.compile(r"(?:benchdnn|miopendriver|run_dnn_conv|convfuzz)\S{0,4}\s", re.IGNORECASE)
_NEXT_COMMAND = re.compile(rf"[;&|](?=[^;&|]{{0,400}}?{_PROGRAM.pattern})", re.IGNORECASE)
# Word processors and web pages swap these in.
_TYPOGRAPHY = str.maketrans({"‘": "'", "’": "'", "“": '"', "”": '"', "−": "-", "–": "-", "\xa0": " "})


def statements(lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
    """The lines that say something, in plain characters, joined where they end in a backslash.

    Commands that share a line come one by one.
    """
    start, head = 0, ""
    for number, line in lines:
        if "\x1b" in line:
            line = _COLOUR.sub("", line)
        line = (line if line.isascii() else line.translate(_TYPOGRAPHY)).strip()
        if not head:
            start = number
            if not line or line.startswith(_COMMENTS) or _CODE_FENCE.fullmatch(line):
                continue
        elif line.startswith("> "):  # The shell's prompt for a continued line.
            line = line[2:]
        if line.endswith("\\") and " #" not in line and len(head) < MAX_LINE_CHARACTERS:
            head += line[:-1]
        else:
            for command in _commands(head + line):
                yield start, command
            head = ""
    if head:
        yield from ((start, command) for command in _commands(head))


def _commands(line: str) -> list[str]:
    """What stands before the first, such as a variable that it reads, stays with it."""
    # Most lines of a log have no flag, and looking for one is much quicker.
    may_have_several = (" -" in line or "convfuzz" in line) and _NEXT_COMMAND.search(line)
    if not may_have_several or not (first := _PROGRAM.search(said := line.partition(" #")[0])):
        return [line]
    rest, *others = _NEXT_COMMAND.split(said[first.start() :])
    return [each.strip(" ;&|") for each in (said[: first.start()] + rest, *others)]
