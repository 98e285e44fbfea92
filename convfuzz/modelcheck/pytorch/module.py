"""Checks the convolutions of an `nn.Module` from Python, and leaves the module as it was."""

import os
from collections.abc import Callable
from typing import Any

from convfuzz.errors import UserError
from convfuzz.modelcheck.calls import Recording
from convfuzz.modelcheck.check import ModelCheck
from convfuzz.modelcheck.checker import Checker
from convfuzz.modelcheck.pytorch import events
from convfuzz.modelcheck.rows import Row
from convfuzz.modelcheck.sandboxes import Sandboxes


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
    weights, buffers and gradients, the inputs and the random generators stay as they were.
    """
    try:
        import torch

        from convfuzz.modelcheck.pytorch import hooks, state
    except ImportError as error:
        raise UserError(f"check_model needs PyTorch: {error}. Run: pip install torch") from None
    if not isinstance(model, torch.nn.Module):
        raise TypeError(f"check_model takes a torch.nn.Module, not {type(model).__name__}.")
    recording, graphs = Recording(), hooks.compiled_graphs()
    forward: list[hooks.Event] = []
    with Sandboxes() as sandboxes:
        checker = Checker(sandboxes)

        def handle(event: hooks.Event, tensors: dict[str, Any], run: Callable[[], Any]) -> Any:
            calls = events.record(recording, event)
            if event["backward"]:  # Nothing depends on a gradient's values.
                return state.zero_gradients(event, tensors)
            forward.append(event)
            if any(checker.result(call).alarm for call in calls):
                return state.zero_output(tensors["input"], calls[0].case)
            return run()

        installed = hooks.Hooks(handle, lambda what: events.record_unseen(recording, what))
        try:
            wants_backward = state.run_and_restore(model, inputs, keywords or {}, backward)
        finally:
            installed.remove()
        if hooks.compiled_graphs() > graphs or state.is_compiled(model):
            events.record_unseen(recording, hooks.COMPILED)
        if not recording.calls and not recording.unseen:
            raise UserError("The model ran no convolution on these inputs, so nothing was checked.")
        if wants_backward:
            # No gradient leads back from the result past an argmax, or to a loss that the model only keeps.
            events.record_missing_backward(recording, forward)
        if backward and all(call.direction == "forward" for call in recording.calls):
            recording.unseen["backward passes"] = (
                "no convolution's input or weight requires a gradient, or the model runs under "
                "torch.no_grad or torch.inference_mode"
            )
        return ModelCheck(recording, checker, corpus=None if corpus is None else os.fspath(corpus)).rows()
