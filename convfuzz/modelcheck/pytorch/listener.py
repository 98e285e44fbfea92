"""Turns a program's messages into a recording, and says when the program has shown enough."""

import json
import time
from pathlib import Path
from typing import NamedTuple

from convfuzz.modelcheck.calls import Call, Recording, Snapshot
from convfuzz.modelcheck.pytorch import events
from convfuzz.modelcheck.pytorch.events import Event
from convfuzz.modelcheck.pytorch.horizon import Horizon, Stop
from convfuzz.modelcheck.pytorch.processes import Processes
from convfuzz.runner import deadline

# A loop has gone round once it has repeated a call this often since the last new one.
_ROUNDS = 3
# A program whose sizes never repeat would go on for ever.
MAX_CALLS = 10_000
# A call is taken to hang after this long, and a second more for so many multiplications. Its check decides.
_CALL_SECONDS, _CALL_RATE = 20.0, 1e8
# A script's helpers, such as multiprocessing's, end a moment after it.
_LEAVING_SECONDS = 2.0
_AT_NAN = Stop("after its first result with NaN or infinity", True)
_UNSEEN_STEPS = "--step sees no tensors in there"


class _Running(NamedTuple):
    event: Event
    calls: list[Call]
    deadline: float


class Listener:
    """`file` is the name of the program's script, if it has one."""

    def __init__(self, file: str, horizon: Horizon) -> None:
        self.recording = Recording(is_open=True)
        self._horizon, self.processes = horizon, Processes(file)
        self._known: dict[str, list[Call]] = {}
        self._forward: list[Event] = []
        self._running: dict[tuple[int, int], _Running] = {}
        """The present call of each thread of each process."""
        self._raised: list[Call] = []
        """The last call, if it raised an error."""
        self._repeats: dict[str, int] = {}
        self._started = self._last_news = time.monotonic()
        self._quiet = -1.0
        """For how long it has only repeated its calls, as of the last one. A silence doesn't count."""
        self._unread = b""
        self._busy: set[int] = set()
        """The living processes that have made calls, and don't wait to be ended."""
        self.has_parked_any = False
        self._stop: Stop | None = None
        self._hangs = False

    @property
    def is_parked(self) -> bool:
        """Whether to end the program now: no process is going to reach another convolution."""
        return self._hangs or not self._busy

    def has_seen_enough(self) -> bool:
        now = time.monotonic()
        if any(now > each.deadline for each in self._running.values()):
            self._hangs, self._stop = True, Stop("since a convolution didn't return", False)
        elif len(self._known) > MAX_CALLS:
            self._stop = Stop(f"after {MAX_CALLS:,} distinct calls, with more still coming", False)
        quiet = self._quiet
        # What a script leaves running in the background may never make a call.
        if self.processes.ended is not None and not self._busy:
            quiet = now - max(self._last_news, self.processes.ended + _LEAVING_SECONDS)
        self._stop = self._stop or self._horizon.stop(now - self._started, quiet)
        return self._stop is not None

    def read(self, chunk: bytes) -> None:
        *lines, self._unread = (self._unread + chunk).split(b"\n")
        for line in lines:
            try:
                message = json.loads(line)
            except ValueError:  # A pipe keeps only short messages of several writers apart.
                self.recording.unseen["some calls"] = "their descriptions were too long to tell apart"
            else:
                self._hear(message)

    def finish(self, output: str, is_over: bool, keeper_status: int) -> None:
        """`output` is the end of the program's, and `is_over` says that it has ended by itself."""
        recording, stop = self.recording, None if is_over else self._stop
        troubles = list(self.processes.troubles(output, is_over))
        if keeper_status:
            troubles.insert(0, "The process that watches over the script was ended, so the rest is unknown.")
        stuck = [call for each in self._running.values() for call in each.calls]
        if is_over and self._running and not troubles:
            troubles.append(
                "The script ended, but one of its processes or threads never returned from a call."
            )
        if stop and stop.is_asked:
            recording.notes.append(f"The script was stopped {stop.when}. What it does later isn't checked.")
        elif stop:
            advice = "" if self._hangs else " To say how far to look, give --wait or --time."
            troubles.append(f"The script was stopped {stop.when}.{advice}")
        if troubles and (is_over or self._hangs):
            recording.fatal = stuck or self._raised
        if recording.fatal:
            passes = " and ".join(dict.fromkeys(call.direction for call in recording.fatal))
            troubles[0] += f" It was in the {passes} of {recording.fatal[0].layer}."
        recording.add(stuck)
        if troubles:
            # The script didn't get to the backward calls that these would have led to.
            events.record_missing_backward(recording, self._forward)
        step = self._horizon.step
        if step.isdigit() and recording.calls and not (recording.snapshots or troubles):
            troubles.append(f"The script ended before any layer had been called {step} times.")
        recording.troubles += troubles

    def _hear(self, message: Event) -> None:
        recording, thread = self.recording, (message["process"], message["thread"])
        match message:
            case {"kind": "call", "call": event, "turn": turn}:
                calls = self._called(event, turn)
                seconds = _CALL_SECONDS + sum(call.case.work for call in calls) / _CALL_RATE
                self._running[thread] = _Running(event, calls, time.monotonic() + seconds * deadline.scale())
                self._raised = []
                self._busy.add(message["process"])
            case {"kind": "returned"} if thread in self._running:
                recording.add(self._running.pop(thread).calls)
            case {"kind": "raised", "words": words} if thread in self._running:
                event, self._raised, _ = self._running.pop(thread)
                events.record_refusal(recording, event, self._raised, words)
            case {"kind": "generated", "call": event}:
                self._note_news()
                events.record_generated(recording, event)
                if self._horizon.step:
                    recording.unseen["Inductor's own kernels"] = _UNSEEN_STEPS
            case {"kind": "graph", "is_replay": is_replay}:
                self._repeated("a graph", is_awaited=not is_replay and self._horizon.step == "nan")
                self._busy.add(message["process"])
                if is_replay and self._horizon.step:
                    recording.unseen["replays of CUDA graphs"] = _UNSEEN_STEPS
            case {"kind": "tensors", "call": event, "turn": turn, "file": file}:
                recording.snapshots += [
                    Snapshot(call, turn, Path(file), events.tensor_names(call))
                    for call in events.calls_with_results(recording, event)
                ]
            case {"kind": "unseen", "what": what, "why": why}:
                recording.unseen[what] = why
                self._repeated(what, is_awaited=False)
            case {"kind": "enough"}:
                self._stop = self._stop or _AT_NAN
            case {"kind": "parked"}:
                self.has_parked_any = True
                self._busy.discard(message["process"])
            case _:
                self.processes.hear(message)
                self._hear_of_end(message.get("child", message["process"]), message["kind"])

    def _hear_of_end(self, process: int, kind: str) -> None:
        """A launcher may go on to its next stage, so the wait starts anew when its last worker ends."""
        if kind in ("left", "reaped") and process in self._busy:
            self._busy.remove(process)
            if not self._busy:
                self._note_news()

    def _called(self, event: Event, turn: int) -> list[Call]:
        key, step = json.dumps(event), self._horizon.step
        if key in self._known:
            self._repeated(key, is_awaited=step == "nan" or turn <= int(step or 0))
        else:
            self._known[key] = events.calls_of(self.recording, event)
            self._forward += [] if event["backward"] else [event]
            self._note_news()
        return self._known[key]

    def _repeated(self, key: str, is_awaited: bool) -> None:
        """`is_awaited` says that the step for which the user asked is yet to come."""
        self._repeats[key] = self._repeats.get(key, 0) + 1
        if self._repeats[key] >= _ROUNDS:
            self.recording.has_gone_round = True
            self._quiet = time.monotonic() - self._last_news
        if is_awaited:
            self._last_news, self._quiet = time.monotonic(), -1.0

    def _note_news(self) -> None:
        self._last_news, self._repeats, self._quiet = time.monotonic(), {}, -1.0
