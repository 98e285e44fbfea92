"""What oneDNN promises, from the developer guide in its repository's doc/ folder.

It states no limit that a case can pass: on x86-64 it asks for no alignment, and takes any strides.
"""

from convfuzz.records.run import Verdict
from convfuzz.targets.promises import Promise, Promises

_DETERMINISM = Promise(
    "Only a primitive with the deterministic attribute gives the same bits each time",
    'developer guide, "Deterministic Mode"',
)

PROMISES = Promises(
    nan=Promise(
        "The effect of a NaN among the inputs is left open", 'developer guide, "Input validation notes"'
    ),
    determinism_if_asked=_DETERMINISM,
    broken={
        Verdict.NONDETERMINISTIC: _DETERMINISM,
        Verdict.IMPRECISE: Promise(
            "By default, sums are kept in f32 or s32", 'developer guide, "Accumulation Mode"'
        ),
    },
)
