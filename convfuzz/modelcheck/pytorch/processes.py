"""What became of a program's processes and threads, from what they and their parents have reported."""

import os
import re
import signal
import time
from collections.abc import Iterator
from dataclasses import dataclass, field

from convfuzz.modelcheck.pytorch.events import Event

_EXCEPTION = re.compile(r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)
_MOST_WORDS = 400


@dataclass
class _Process:
    command: str = ""
    """Empty unless it has PyTorch."""
    failure: str | None = None
    """Its own last word, which is empty if all was well."""
    status: int | None = None
    """The exit status that its parent saw. A signal's number is negative."""
    signals: set[int] = field(default_factory=set)
    """Those that the program itself has sent it."""

    def death(self, is_over: bool) -> str:
        """How it ended, if that was before its work had. A pool may end its own workers."""
        if self.failure:
            return self.failure
        if self.status is None:
            return (
                "vanished, as after a crash" if is_over and self.failure is None and not self.signals else ""
            )
        return "" if self.status == 0 or -self.status in self.signals else _words(self.status)


class Processes:
    """`script` is the name of the program's file, if it has one."""

    def __init__(self, script: str) -> None:
        self._script = script
        self._main = _Process()
        self.launched = 0
        """The id of the process that convfuzz launched, and of its group."""
        self.ended: float | None = None
        """When that process ended."""
        self._by_id: dict[int, _Process] = {}
        self._counted: list[_Process] = []
        self._troubles: dict[str, None] = {}

    def hear(self, message: Event) -> None:
        """Takes a message about a process or a thread."""
        own = message.get("child", message["process"])
        # An id is free again once its process has been reaped.
        if own not in self._by_id or (message["kind"] == "started" and self._by_id[own].status is not None):
            self._by_id[own] = _Process()
        process = self._by_id[own]
        match message:
            case {"kind": "launched"}:
                self._main, self.launched = process, own
            case {"kind": "unstarted", "program": program, "words": words}:
                self._note(f"Can't run {program}: {words}.")
            case {"kind": "started", "command": command}:
                self._counted += [] if process.command else [process]
                process.command = command or "python"
            case {"kind": "left", "failure": failure}:
                process.failure = failure
            case {"kind": "reaped", "status": status} if process.status is None:
                process.status = os.waitstatus_to_exitcode(status)
                self.ended = time.monotonic() if process is self._main else self.ended
            case {"kind": "signalled", "signal": number} if number:
                process.signals.add(number)
            case {"kind": "thread failed", "name": name, "failure": failure}:
                self._note(f"Its thread {name} failed: {failure.rstrip('.')}.")
            case {"kind": "escaped", "command": command}:
                self._note(
                    f"A process ran PyTorch without being recorded: {command}. It must inherit convfuzz's "
                    "variables, so add to PYTHONPATH, don't replace it, and leave out Python's -E, -I and -S."
                )
            case {"kind": "foreign", "command": command, "torch": home}:
                self._note(
                    f"{command} runs on another PyTorch than convfuzz has, in {home}. Install convfuzz "
                    "beside that one, and run it from there."
                )

    def troubles(self, output: str, is_over: bool) -> Iterator[str]:
        """`output` is the end of the program's, and `is_over` says that no process had to be stopped."""
        if status := self._main.status:
            yield self._failure(status, output)
        others = (each for each in self._counted if each is not self._main)
        deaths = (f"A process of {each.command} {how}." for each in others if (how := each.death(is_over)))
        yield from dict.fromkeys(deaths)
        yield from self._troubles

    def _note(self, trouble: str) -> None:
        self._troubles[trouble] = None

    def _failure(self, status: int, output: str) -> str:
        if status < 0:
            return f"The script {_words(status)}."
        words = (_EXCEPTION.findall(output) or output.strip().splitlines() or [""])[-1]
        words = words[:_MOST_WORDS].rstrip(". ")
        lines = re.findall(rf'File "[^"]*\b{re.escape(self._script)}", line (\d+)', output)
        where = f" at line {lines[-1]}" if lines and self._script else f" with status {status}"
        return f"The script failed{where}{': ' * bool(words)}{words}."


def _words(status: int) -> str:
    if status < 0:
        return f"died of signal {-status} ({signal.strsignal(-status)})"
    return f"failed with status {status}"
