"""Checks the convolutions of an `nn.Module` from Python, and leaves the module as it was."""

import os
import tempfile
from pathlib import Path
from typing import Any

from convfuzz.errors import UserError
from convfuzz.modelcheck.check import ModelCheck
from convfuzz.modelcheck.checker import Checker
from convfuzz.modelcheck.pytorch import events
from convfuzz.modelcheck.rows import Row
from convfuzz.modelcheck.sandboxes import Sandboxes
from convfuzz.targets.gpu_wheels import torch_hint


def check_model(
    model: Any,
    *inputs: Any,
    keywords: dict[str, Any] | None = None,
    backward: bool | None = None,
    corpus: str | os.PathLike[str] | None = None,
) -> list[Row]:
    """Checks each convolution of `model(*inputs, **keywords)`, and returns a row for each layer and pass.

    A row has `layer`, `case`, `plan`, `verdict` and `remedy`; all is well if every verdict is "pass". The
    backward passes are checked if `backward` says so, by default if the model is in training mode or an
    input requires its gradient. Failures are minimized and stored if `corpus` names a place for them.

    Each convolution is tried in another process first, so one that crashes can't end this one. The model's
    weights, buffers and gradients, the inputs and the random generators stay as they were. Code that
    torch.compile has compiled in this process is dropped, and is compiled again when it next runs.
    """
    try:
        import torch

        from convfuzz.modelcheck.pytorch import state
        from convfuzz.modelcheck.pytorch.trial import Trial
    except ImportError as error:
        raise UserError(f"check_model needs PyTorch: {error}. {torch_hint()}") from None
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"check_model takes a torch.nn.Module, not {type(model).__name__}.")
    with tempfile.TemporaryDirectory(prefix="convfuzz-model-") as folder, Sandboxes() as sandboxes:
        checker = Checker(sandboxes)
        trial = Trial(checker, Path(folder))
        with trial.observing():
            wants_backward = state.run_and_restore(model, inputs, keywords or {}, backward)
        recording = trial.recording
        if wants_backward:
            # No gradient leads back from the result past an argmax, or to a loss that the model only keeps.
            events.record_missing_backward(recording, trial.forward)
        recording.close()
        if not recording.calls and not recording.unseen:
            raise UserError("The model ran no convolution on these inputs, so nothing was checked.")
        if backward and all(call.direction == "forward" for call in recording.calls):
            recording.unseen["backward passes"] = (
                "no convolution's input or weight requires a gradient, or the model runs under "
                "torch.no_grad or torch.inference_mode"
            )
        return ModelCheck(recording, checker, corpus=None if corpus is None else os.fspath(corpus)).rows()
