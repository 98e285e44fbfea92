"""Tells `convfuzz model` of a process's convolutions, keeps the tensors of one step, and stops when asked."""

import itertools
import json
import os
import threading
from collections import Counter
from collections.abc import Callable
from typing import Any

import torch

from convfuzz.modelcheck.pytorch.recorder.channel import Channel
from convfuzz.modelcheck.pytorch.recorder.descriptions import Event
from convfuzz.modelcheck.pytorch.recorder.hooks import Hooks
from convfuzz.modelcheck.pytorch.recorder.observer import Observer, error_words

# After the first result with NaN, those of the next calls can show a plan that spreads it. Each costs a
# reference on the CPU.
_MOST_WITH_NAN = 8


def report(channel: Channel, step: str) -> None:
    """Reports this process's convolutions for the rest of its life."""
    Hooks(_Reporter(channel, step))


class _Reporter(Observer):
    def __init__(self, channel: Channel, step: str) -> None:
        self.folder, self._channel, self._step = channel.folder, channel, step
        self._turns: Counter[tuple[str, bool]] = Counter()
        self._files = itertools.count()
        self._since_nan: set[str] = set()
        """The calls from the first one with NaN on."""

    def call(self, event: Event, tensors: dict[str, Any], run: Callable[[], Any]) -> Any:
        if self._since_nan and (
            json.dumps(event) in self._since_nan or len(self._since_nan) >= _MOST_WITH_NAN
        ):
            self._channel.send("enough")
            self._park()
        self._park_if_asked()
        self._turns[event["layer"], event["backward"]] += 1
        turn = self._turns[event["layer"], event["backward"]]
        self._channel.send("call", call=event, turn=turn)
        try:
            result = run()
        except Exception as error:
            self._channel.send("raised", words=error_words(error))
            raise
        self._channel.send("returned")
        # While a CUDA graph is captured, nothing is computed.
        if self._step and not (tensors["input"].is_cuda and torch.cuda.is_current_stream_capturing()):
            self._look_at(event, turn, tensors, _results(event, result))
        return result

    def generated(self, event: Event) -> None:
        self._channel.send("generated", call=event)

    def unseen(self, what: str, why: str) -> None:
        self._channel.send("unseen", what=what, why=why)

    def graph_runs(self, is_replay: bool) -> None:
        self._park_if_asked()
        self._channel.send("graph", is_replay=is_replay)

    def _look_at(self, event: Event, turn: int, tensors: dict[str, Any], results: dict[str, Any]) -> None:
        has_nan = self._step == "nan" and not all(each.isfinite().all() for each in results.values())
        if has_nan or self._since_nan:
            self._since_nan.add(json.dumps(event))
        if has_nan or self._step == str(turn):
            self._channel.send("tensors", call=event, turn=turn, file=self._keep(tensors | results))

    def _keep(self, tensors: dict[str, Any]) -> str:
        import numpy as np

        file = self.folder / f"{os.getpid()}-{next(self._files)}.npz"
        hosted = {name: each.detach().cpu() for name, each in tensors.items()}
        # NumPy has no bf16, and f32 holds all its values.
        np.savez(
            file,
            **{name: (t.float() if t.dtype == torch.bfloat16 else t).numpy() for name, t in hosted.items()},
        )
        return str(file)

    def _park_if_asked(self) -> None:
        if self._channel.is_stopping:
            self._park()

    def _park(self) -> None:
        """Waits to be killed with the program's other processes.

        At a convolution the process is in no write of its own. And without its `finally` clauses, it can't
        save an untrained model over a trained one.
        """
        self._channel.send("parked")
        threading.Event().wait()


def _results(event: Event, result: Any) -> dict[str, Any]:
    if event["backward"]:
        named = zip(("grad_input", "grad_weight"), result, strict=False)
        return dict(itertools.compress(named, event["gradients"]))
    return {"output": result.int_repr() if "quantized" in event else result}
