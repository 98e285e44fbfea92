"""What a runtime promises by taking an ONNX graph."""

from convfuzz.records.run import Verdict
from convfuzz.targets.promises import Promise, Promises

_OPERATORS = "the ONNX specification, Operators.md"

PROMISES = Promises(
    nan=Promise("The convolutions say nothing of a NaN or an infinity", _OPERATORS),
    broken={
        Verdict.WRONG: Promise("A node's attributes decide which terms each element sums", _OPERATORS),
        Verdict.ERROR: Promise(
            "The graph is valid, and its attributes decide its result's shape", _OPERATORS
        ),
    },
)
