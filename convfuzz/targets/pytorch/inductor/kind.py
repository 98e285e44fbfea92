"""Inductor's kernels as a kind of target. It isn't in the registry: only `model` has kernels to give it."""

from pathlib import Path
from typing import TYPE_CHECKING

from convfuzz.targets.pytorch.inductor.kernels import ENGINE
from convfuzz.targets.pytorch.kind import Torch, TorchCuda
from convfuzz.targets.spec import TargetSpec

if TYPE_CHECKING:
    from convfuzz.targets.base import Target


class Inductor(Torch):
    """A spec's `library` is the folder with the kernels."""

    name = ENGINE
    title = "Inductor"
    # Importing Inductor asks for the GPUs, so a process that will fork can't do it.
    restarts_quickly = False
    answers_shapes = False

    def load(self, spec: TargetSpec) -> "Target":
        eager = super().load(spec)
        from convfuzz.targets.pytorch.inductor.target import InductorTarget

        return InductorTarget(eager, Path(spec.library or ""))


class InductorCuda(Inductor, TorchCuda):
    name = f"{ENGINE}-cuda"
