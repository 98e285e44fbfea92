"""Runs a user's script in a child process, and records its convolutions until no new one comes."""

import contextlib
import importlib.util
import json
import os
import re
import selectors
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from convfuzz.errors import UserError
from convfuzz.modelcheck.calls import Call, Recording, Snapshot
from convfuzz.modelcheck.pytorch import events
from convfuzz.runner import deadline

# A loop has gone round once it has repeated a call this often since the last new one.
_ROUNDS = 3
# A script whose sizes never repeat would go on for ever.
MAX_CALLS = 10_000
# A call is taken to hang after this long, and a second more for so many multiplications. Its check decides.
_CALL_SECONDS, _CALL_RATE = 20.0, 1e8
# For the script to reach its next convolution, where it ends by itself.
_STOP_SECONDS = 10.0
_TICK_SECONDS = 0.1
_TAIL_BYTES = 2**14
_EXCEPTION = re.compile(r"^(?:\[rank\d+\]: )?([\w.]*(?:Error|Exception)\b.*)", re.MULTILINE)


class Script(NamedTuple):
    file: Path
    arguments: Sequence[str] = ()
    step: str = ""
    """Whose tensors to keep: a number for each layer's call of that number, or nan."""
    quiet_seconds: float = 5.0
    seconds: float = 600.0
    echo: bool = False
    """Whether to pass its output on to standard error."""


def record_script(script: Script, folder: Path, doing: Callable[[str], None]) -> Recording:
    """`folder` is empty, and holds the tensors of the step afterwards."""
    if importlib.util.find_spec("torch") is None:
        raise UserError(
            "A script's convolutions are recorded in PyTorch, which is missing. Run: pip install torch"
        )
    os.mkfifo(folder / "events")
    search_path = filter(None, [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")])
    variables = {
        "PYTHONPATH": os.pathsep.join(search_path),
        "CONVFUZZ_MODEL_FOLDER": str(folder),
        "CONVFUZZ_MODEL_STEP": script.step,
    }
    # Being a writer too keeps the pipe from ending between the script's processes.
    with (
        (folder / "events").open("r+b", buffering=0) as pipe,
        subprocess.Popen(
            [sys.executable, "--", script.file, *script.arguments],
            stdin=subprocess.DEVNULL if os.isatty(0) else None,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            env=os.environ | variables,
            start_new_session=True,
        ) as process,
    ):
        try:
            listener = _Listener(script, doing)
            if listener.listen(process, pipe.fileno()):
                pipe.close()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    process.wait(_STOP_SECONDS)
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
    return listener.finish()


class _Listener:
    def __init__(self, script: Script, doing: Callable[[str], None]) -> None:
        self._script, self._doing = script, doing
        self._recording = Recording()
        self._known: dict[str, list[Call]] = {}
        self._forward: list[events.Event] = []
        self._running: dict[int, tuple[list[Call], float]] = {}
        """Each thread's present calls, with their deadline."""
        self._raised: list[Call] = []
        self._repeats: dict[str, int] = {}
        self._started = self._last_news = time.monotonic()
        self._output = self._unread = b""
        self._enough = False

    def listen(self, process: subprocess.Popen[bytes], pipe: int) -> bool:
        """Reads until the script ends or must be ended. True if it still runs, and has shown enough."""
        assert process.stdout is not None
        with selectors.DefaultSelector() as selector:
            selector.register(pipe, selectors.EVENT_READ, self._read_events)
            selector.register(process.stdout, selectors.EVENT_READ, self._read_output)
            while not self._enough and not self._recording.trouble:
                status = process.poll()
                ready = selector.select(_TICK_SECONDS if status is None else 0)
                for key, _ in ready:
                    if chunk := os.read(key.fd, 2**16):
                        key.data(chunk)
                    else:
                        selector.unregister(key.fileobj)
                if status is not None and not ready:
                    self._recording.trouble = self._death(status) if status or self._running else ""
                    return False
                self._recording.trouble = self._overdue()
        return self._enough

    def finish(self) -> Recording:
        recording, step = self._recording, self._script.step
        if recording.trouble:
            recording.fatal = [call for calls, _ in self._running.values() for call in calls] or self._raised
            if recording.fatal:
                passes = " and ".join(dict.fromkeys(call.direction for call in recording.fatal))
                recording.trouble += f" It was in the {passes} of {recording.fatal[0].layer}."
            # The script didn't get to the backward calls that these would have led to.
            events.record_missing_backward(recording, self._forward)
        elif step == "nan":
            recording.notes += [] if self._enough else ["No convolution gave NaN or infinity."]
        elif step and recording.calls and not recording.snapshots:
            recording.trouble = f"The script ended before any layer had been called {step} times."
        return recording

    def _read_output(self, chunk: bytes) -> None:
        self._output = (self._output + chunk)[-_TAIL_BYTES:]
        if self._script.echo:
            sys.stderr.buffer.write(chunk)
            sys.stderr.buffer.flush()

    def _read_events(self, chunk: bytes) -> None:
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        for message in map(json.loads, lines):
            kind, thread = message["kind"], message["thread"]
            if kind == "call":
                calls = self._called(message["call"], message["turn"])
                seconds = _CALL_SECONDS + sum(call.case.work for call in calls) / _CALL_RATE
                self._running[thread] = (calls, time.monotonic() + seconds * deadline.scale())
                self._raised = []
            elif kind == "unseen":
                events.record_unseen(self._recording, message["what"])
            elif kind == "tensors":
                self._recording.snapshots += [
                    Snapshot(call, message["turn"], Path(message["file"]), events.tensor_names(call))
                    for call in events.record(self._recording, message["call"])
                ]
                if self._script.step == "nan":
                    self._stop("at the first result with NaN or infinity")
            else:
                calls, _ = self._running.pop(thread, ([], 0.0))
                self._raised = calls if kind == "raised" else []

    def _called(self, event: events.Event, turn: int) -> list[Call]:
        key, script, now = json.dumps(event), self._script, time.monotonic()
        is_new = key not in self._known
        if is_new:
            self._known[key] = events.record(self._recording, event)
            self._forward += [] if event["backward"] else [event]
            self._doing(f"recording its calls, {len(self._recording.calls):,} so far")
        if is_new or script.step == "nan" or turn <= int(script.step or 0):
            self._last_news, self._repeats = now, {}
        else:
            self._repeats[key] = self._repeats.get(key, 0) + 1
            if self._repeats[key] >= _ROUNDS and now - self._last_news >= script.quiet_seconds:
                self._stop(f"once no new convolution had come for {script.quiet_seconds:g} s (--wait)")
        return self._known[key]

    def _stop(self, when: str) -> None:
        if not self._enough:
            self._recording.notes.append(f"The script was stopped {when}. What it does later isn't checked.")
        self._enough = True

    def _overdue(self) -> str:
        now = time.monotonic()
        if any(now > end for _, end in self._running.values()):
            return "The script was stopped, since a convolution didn't return."
        if len(self._known) > MAX_CALLS:
            return f"The script was stopped after {MAX_CALLS:,} distinct calls, with more still coming."
        if now - self._started > self._script.seconds:
            return f"The script was stopped after {self._script.seconds:g} s. Give it longer with --time."
        return ""

    def _death(self, status: int) -> str:
        if not status:
            return (
                "The script ended, but one of its processes or threads never returned from a convolution: "
                "it crashed, or it was ended there, as a pool ends its workers."
            )
        if status < 0:
            return f"The script died of signal {-status} ({signal.strsignal(-status)})."
        output = self._output.decode(errors="replace")
        words = (_EXCEPTION.findall(output) or output.strip().splitlines() or [""])[-1][:400].rstrip(". ")
        lines = re.findall(rf'File "[^"]*\b{re.escape(self._script.file.name)}", line (\d+)', output)
        where = f" at line {lines[-1]}" if lines else f" with status {status}"
        return f"The script failed{where}{': ' * bool(words)}{words}."
