"""How long one step of a run may take. A hang outlasts PATIENCE times that."""

import math
import os

from convfuzz.case.case import Case
from convfuzz.case.kinds import Op
from convfuzz.errors import UserError
from convfuzz.runner.status import Phase

PATIENCE = 10.0
START_SECONDS = 180.0
"""The time for importing and loading a target from a cold disk."""
COMPILE_SECONDS = 30.0
"""What a user's function gets besides, on its first call for a case, in which it may compile a kernel."""
LONGEST_COMPILING = 900.0
"""Up to this much of a step's time doesn't count, if it is seen to be spent in a compiler."""

# A loop nest in plain Python does about this many multiplications a second.
_HOST_RATE = 1e6
_HOST_SECONDS = 1.0
# The gaps of a view are filled and searched, at this many bytes a second or more.
_HOST_GAP_RATE = 1e8
_MOST_WASTED_SECONDS = 30.0
# The slowest GPU engines give one thread each element's whole sum, and share the GPU with other workers.
_GPU_RATE = 1e9
_GPU_SERIAL_RATE = 1e6
# Many engines launch a kernel or several for each group.
_GPU_GROUP_RATE = 5e3
_GPU_SECONDS = 4.0
# Building a plan may compile a kernel, and convfuzz's own steps may load modules.
_SETUP_SECONDS = 3.0


def deadline(case: Case, phase: Phase, on_gpu: bool) -> float:
    effort = case.work + sum(each.size for each in case.placements.values())
    if on_gpu:
        seconds = _GPU_SECONDS + effort / _GPU_RATE + min(case.terms, 10**7) / _GPU_SERIAL_RATE
        seconds += case.groups / _GPU_GROUP_RATE
    else:
        # A dgrad may be computed as a forward pass on a gradient with zeros in the stride's gaps.
        wasted = case.work * (math.prod(case.stride) - 1) if case.op is Op.DGRAD else 0
        seconds = _HOST_SECONDS + effort / _HOST_RATE + min(wasted / _HOST_RATE, _MOST_WASTED_SECONDS)
        seconds += sum(each.span_bytes for each in case.placements.values() if each.has_gaps) / _HOST_GAP_RATE
    return (
        seconds * scale()
        if phase in (Phase.LAUNCH, Phase.WAIT)
        else (seconds + _SETUP_SECONDS) * max(scale(), 1)
    )


def scale() -> float:
    """CONVFUZZ_DEADLINE_SCALE, for targets that are slower than any rate above, or known to be quick."""
    text = os.environ.get("CONVFUZZ_DEADLINE_SCALE", "1")
    try:
        if 0 < float(text) < 1e6:
            return float(text)
    except ValueError:
        pass
    raise UserError(f"CONVFUZZ_DEADLINE_SCALE={text} must be a positive number, such as 10.")
