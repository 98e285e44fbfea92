"""Observes a model in this process, for `check_model`. A forward call runs only if it passes a sandbox."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch

from convfuzz.modelcheck.calls import Recording
from convfuzz.modelcheck.checker import Checker
from convfuzz.modelcheck.pytorch import events, state
from convfuzz.modelcheck.pytorch.recorder.descriptions import Event
from convfuzz.modelcheck.pytorch.recorder.hooks import Hooks
from convfuzz.modelcheck.pytorch.recorder.observer import Observer, error_words


class Trial(Observer):
    def __init__(self, checker: Checker, folder: Path) -> None:
        self.folder, self._checker = folder, checker
        self.recording = Recording()
        self.forward: list[Event] = []

    @contextlib.contextmanager
    def observing(self) -> Iterator[None]:
        """An earlier graph would hide its kernels, and a CUDA graph made meanwhile would keep our zeros."""
        _drop_compiled_code()
        hooks = Hooks(self)
        try:
            yield
        finally:
            hooks.remove()
            _drop_compiled_code()

    def call(self, event: Event, tensors: dict[str, Any], run: Callable[[], Any]) -> Any:
        calls = events.calls_of(self.recording, event)
        if event["backward"]:  # Nothing depends on a gradient's values.
            result = state.zero_gradients(event, tensors)
        elif any(self._checker.result(call).alarm for call in calls):
            result = state.zero_output(tensors["input"], calls[0].case)
        else:
            try:
                result = run()
            except Exception as error:
                events.record_refusal(self.recording, event, calls, error_words(error))
                raise
        self.forward += [] if event["backward"] else [event]
        self.recording.add(calls)
        return result

    def generated(self, event: Event) -> None:
        events.record_generated(self.recording, event)

    def unseen(self, what: str, why: str) -> None:
        self.recording.unseen[what] = why


def _drop_compiled_code() -> None:
    counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", None)
    if counters and counters["stats"]["unique_graphs"]:
        torch.compiler.reset()
