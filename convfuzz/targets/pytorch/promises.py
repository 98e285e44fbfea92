"""What PyTorch promises, from its documents."""

from convfuzz.records.run import Verdict
from convfuzz.targets.promises import Promise, Promises

PROMISES = Promises(
    nan=Promise(
        "Backends may differ in which results are finite",
        'PyTorch\'s notes, "Numerical accuracy", under "Extremal values"',
    ),
    broken={
        Verdict.NONDETERMINISTIC: Promise(
            "Results vary only under cuDNN or oneDNN, and not with their `deterministic` switch",
            'PyTorch\'s notes, "Reproducibility", and torch.use_deterministic_algorithms',
        )
    },
)
