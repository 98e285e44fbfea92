"""Makes Triton's autotuners run one configuration, by its name, in place of the quickest."""

import contextlib
import gc
import re
import sys
from collections.abc import Callable
from typing import Any
from unittest import mock

TUNING = "autotune"
"""In place of a configuration: the first one after a trial launch, as when the autotuner times it."""
# A plan's name has room for this much.
_LONGEST_NAME = 350


def configuration_name(configuration: Any) -> str:
    """Such as block_m=64,num_warps=4,num_stages=3."""
    stated = {
        key: value for key, value in configuration.all_kwargs().items() if (key, value) != ("num_ctas", 1)
    }
    words = (
        re.sub(r"[^\w.=-]", "", f"{key}={value}".lower(), flags=re.ASCII) for key, value in stated.items()
    )
    return ",".join(words)[:_LONGEST_NAME]


def has_autotuners() -> bool:
    kind = _autotuner()
    return kind is not None and any(issubclass(type(each), kind) for each in gc.get_objects())


def configurations_of(call: Callable[[], object]) -> list[str]:
    """The names of all that the autotuners in this call could choose. It launches no Triton kernel."""
    names: list[str] = []

    def listing(_run: Any, tuner: Any, *args: Any, **kwargs: Any) -> None:
        names.extend(map(configuration_name, _candidates(tuner, args, kwargs)))

    with contextlib.ExitStack() as stack:
        stack.enter_context(_tuners_running(listing))
        for module, name in (("jit", "JITFunction"), ("interpreter", "InterpretedFunction")):
            if kind := getattr(sys.modules.get(f"triton.runtime.{module}"), name, None):
                stack.enter_context(mock.patch.object(kind, "run", lambda *_, **__: None))
        with contextlib.suppress(Exception):  # If it matters, the real call meets it too.
            call()
    return list(dict.fromkeys(names))


def pinned(name: str | None) -> contextlib.AbstractContextManager[object]:
    """Each autotuner that has a configuration of this name runs it, and every other its first.

    With None they stay as they are.
    """

    def running(run: Any, tuner: Any, *args: Any, **kwargs: Any) -> Any:
        candidates = _candidates(tuner, args, kwargs)
        chosen = next((each for each in candidates if configuration_name(each) == name), candidates[0])
        # An autotuner times its configurations only if it has several.
        times = 2 if name == TUNING and len(tuner.configs) > 1 else 1
        changes = {"configs": [chosen] * times, "cache": {}, "cache_results": False, "do_bench": _launch_once}
        changes |= {"early_config_prune": None, "perf_model": None}
        kept = {key: value for key, value in vars(tuner).items() if key in changes}
        vars(tuner).update(changes)
        try:
            return run(tuner, *args, **kwargs)
        finally:
            for key in changes:
                del vars(tuner)[key]
            vars(tuner).update(kept)

    return contextlib.nullcontext() if name is None or _autotuner() is None else _tuners_running(running)


def _autotuner() -> Any:
    """Triton's class, if Triton is imported."""
    return getattr(sys.modules.get("triton.runtime.autotuner"), "Autotuner", None)


def _tuners_running(instead: Callable[..., Any]) -> contextlib.AbstractContextManager[object]:
    """`instead` gets the autotuner's own method, and then that method's arguments."""
    kind = _autotuner()
    run = kind.run
    return mock.patch.object(kind, "run", lambda *args, **kwargs: instead(run, *args, **kwargs))


def _candidates(tuner: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> list[Any]:
    tuner.nargs = dict(zip(tuner.arg_names, args, strict=False))
    return list(tuner.prune_configs(kwargs) if len(tuner.configs) > 1 else tuner.configs)


def _launch_once(launch: Callable[[], object], **_: Any) -> list[float]:
    launch()
    return [1.0, 1.0, 1.0]
