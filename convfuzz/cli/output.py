"""Prints for people or for scripts. What comes from a user or a corpus is never read as markup."""

import contextlib
import json
import operator
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, NoReturn, TextIO

import typer
from rich.console import Console
from rich.segment import Segment, Segments
from rich.style import Style
from rich.text import Text

from convfuzz.account import Ending, Exit
from convfuzz.errors import UserError
from convfuzz.words import printable

# A silence may last this long, or a tenth of the time so far, so that an hour's log stays readable.
_SILENCE_SECONDS = (4.0, 60.0)
_LOOK_SECONDS = 0.25


def plain(text: str, style: str = "") -> Text:
    return Text(printable(text), style=style)


class Output:
    """With --json, records go to stdout and words to stderr; without it, words alone go to stdout."""

    def __init__(self, as_json: bool = False) -> None:
        self.as_json = as_json
        self.console = _Console(stderr=as_json, markup=False, highlight=False, emoji=False)

    def say(self, text: str = "", style: str = "") -> None:
        """Never wraps, so that a case or a command can be copied as one line."""
        self.console.print(plain(text, style), soft_wrap=True)
        _ACTIVITY.note_output()

    def table(
        self, rows: Sequence[Sequence[str]], styles: Sequence[str] = (), right: Collection[str] = ()
    ) -> None:
        """Prints headings and then the rows, each in its style. Rich's own table would fold a case's line.

        `right` are the headings of the columns that are aligned to the right.
        """
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        aligners = [str.rjust if heading in right else str.ljust for heading in rows[0]]
        for row, style in zip_longest(rows, ["bold", *styles], fillvalue=""):
            line = "  ".join(map(operator.call, aligners, row, widths))
            segments = [Segment(printable(line.rstrip()), Style.parse(style)), Segment.line()]
            self.console.print(Segments(segments), soft_wrap=True)
        _ACTIVITY.note_output()

    def suggest(self, commands: Sequence[tuple[str, str]]) -> None:
        """Prints commands to type next, each with what it does."""
        if commands:
            self.say("\nNext:", "bold")
        for line, purpose in commands:
            self.say(f"  {line}  # {purpose}")

    def record(self, fields: Mapping[str, Any]) -> None:
        if self.as_json:
            # JSON has no NaN or infinity, so they become strings.
            finite = json.loads(json.dumps(fields, default=str), parse_constant=lambda name: str(float(name)))
            try:
                print(json.dumps(finite), flush=True)
            except BrokenPipeError:
                _give_up_on(sys.stdout)

    def finish(self, ending: Ending) -> NoReturn:
        """Exits, with a last line that says why the status is what it is."""
        status, reason = ending
        words = f"Exit {status:d}: {reason.rstrip('.')}."
        if status in (Exit.CLEAN, Exit.FAILED):
            self.say(words, "bold red" if status is Exit.FAILED else "bold green")
        else:
            warn(words)
        raise typer.Exit(status)


def warn(text: str) -> None:
    try:
        print(f"convfuzz: {printable(text)}", file=sys.stderr, flush=True)
    except BrokenPipeError:
        _discard(sys.stderr)
    _ACTIVITY.note_output()


@contextlib.contextmanager
def working(task: str | None) -> Iterator[Callable[[str], None]]:
    """Names the task on stderr whenever nothing was printed for a while. Gives a way to say how far it is.

    The innermost task is the one named. None keeps silent, for work that shows its own progress.
    """
    tasks, ended = _ACTIVITY.tasks, threading.Event()
    depth = len(tasks)

    def doing(step: str) -> None:
        tasks[depth] = f"{task}: {step}"

    tasks.append(task)
    if not depth:
        threading.Thread(target=_ACTIVITY.break_silences, args=(ended,), daemon=True).start()
    try:
        yield doing
    finally:
        ended.set()
        del tasks[depth:]


class _Activity:
    """What this process is busy with, and when it last printed."""

    def __init__(self) -> None:
        self.tasks: list[str | None] = []
        self._printed = 0.0

    def note_output(self) -> None:
        self._printed = time.monotonic()

    def break_silences(self, ended: threading.Event) -> None:
        started = self._printed = time.monotonic()
        while not ended.wait(_LOOK_SECONDS):
            now, (task, *_) = time.monotonic(), self.tasks[-1:] or [None]
            allowed = min(max((now - started) / 10, _SILENCE_SECONDS[0]), _SILENCE_SECONDS[1])
            if task is None:
                self.note_output()
            elif now - self._printed >= allowed:
                warn(f"[{now - started:.0f} s] {task}")


_ACTIVITY = _Activity()


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """Rich itself would exit with 1, which means a fault."""
        _give_up_on(sys.stderr if self.stderr else sys.stdout)


def _give_up_on(stream: TextIO) -> NoReturn:
    _discard(stream)
    raise UserError("The output was closed before the command had finished.") from None


def _discard(stream: TextIO) -> None:
    """Sends the rest nowhere, so that tidying up and Python's last flush don't fail too."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
