"""How far `model` looks into a program that doesn't end, and whether that is as far as the user asked."""

from typing import NamedTuple

# A stop by one of these defaults gives no all-clear, so they only decide which faults are found.
# A validation pass or a frozen start makes no new call while it lasts. This outlasts most.
QUIET_SECONDS = 60.0
SECONDS = 600.0


class Stop(NamedTuple):
    when: str
    """Completes "The script was stopped"."""
    is_asked: bool
    """Whether the user said to look this far, and no further."""


class Horizon(NamedTuple):
    """What the user said. None is for what they left open."""

    quiet_seconds: float | None = None
    seconds: float | None = None
    step: str = ""
    """Whose tensors to keep: a number for each layer's call of that number, or nan."""

    def stop(self, elapsed: float, quiet: float) -> Stop | None:
        """`quiet` is for how long the program has only repeated itself, or negative if it doesn't."""
        if elapsed > (seconds := SECONDS if self.seconds is None else self.seconds):
            return Stop(f"after {seconds:g} s (--time)", self.seconds is not None)
        if self.quiet_seconds is None and self.seconds is not None:
            return None
        if quiet >= (wait := QUIET_SECONDS if self.quiet_seconds is None else self.quiet_seconds):
            is_asked = self.quiet_seconds is not None or self.step.isdigit()
            return Stop(f"once no new convolution had come for {wait:g} s (--wait)", is_asked)
        return None
