"""What PyTorch promises, from its documents."""

from convfuzz.case.kinds import Op
from convfuzz.records.run import Verdict
from convfuzz.targets.promises import Limit, Promise, Promises

PROMISES = Promises(
    nan=Promise(
        "Backends may differ in which results are finite",
        'PyTorch\'s notes, "Numerical accuracy", under "Extremal values"',
    ),
    limits=(
        Limit(
            Promise(
                "A quantized transposed convolution with three spatial axes is not implemented on QNNPACK",
                "the note on torch.ao.nn.quantized.ConvTranspose3d",
            ),
            lambda case, plan: plan == "qnnpack" and case.op is Op.DGRAD and case.rank == 3,
            {},
        ),
    ),
    broken={
        Verdict.NONDETERMINISTIC: Promise(
            "Results vary only under cuDNN or oneDNN, and not with their `deterministic` switch",
            'PyTorch\'s notes, "Reproducibility", and torch.use_deterministic_algorithms',
        )
    },
)
