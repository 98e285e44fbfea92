"""Who is told of a process's convolutions: the reporter in a program, or `check_model`."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from pathlib import Path
from typing import Any

from convfuzz.modelcheck.pytorch.recorder.descriptions import Event

_MOST_WORDS = 400


class Observer(ABC):
    folder: Path
    """Where Inductor's kernels are kept for the sandbox."""

    @abstractmethod
    def call(self, event: Event, tensors: dict[str, Any], run: Callable[[], Any]) -> Any:
        """Gets a call's description, its tensors and a function that runs it. Returns the call's result."""

    @abstractmethod
    def generated(self, event: Event) -> None:
        """Gets the description of a convolution for which Inductor has made kernels of its own."""

    @abstractmethod
    def unseen(self, what: str, why: str) -> None:
        """Is told of convolutions that can't be described."""

    def graph_runs(self, is_replay: bool) -> None:  # noqa: B027
        """Is told that a compiled graph runs, or that a CUDA graph is replayed, which makes no calls."""


def error_words(error: Exception) -> str:
    return str(error).strip().partition("\n")[0][:_MOST_WORDS]
