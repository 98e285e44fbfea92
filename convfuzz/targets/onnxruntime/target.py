"""Runs graphs on each of ONNX Runtime's providers, at each level of optimization."""

import re
from typing import Any

import onnx.parser
import onnxruntime

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType
from convfuzz.records.plan import Traits
from convfuzz.targets.base import Refused, Unsupported
from convfuzz.targets.graphs.form import Form
from convfuzz.targets.graphs.target import GraphTarget, Session
from convfuzz.targets.loaded import loaded_files
from convfuzz.targets.onnxruntime.settings import LEVELS
from convfuzz.targets.pairs import may_saturate
from convfuzz.targets.transforms import possible_algorithm

_CPU = "CPUExecutionProvider"
# It sends a model's inputs to a server.
_REMOTE = "AzureExecutionProvider"
_FATAL_ONLY = 4
_PROBE = '<ir_version: 8, opset_import: ["" : 17]> probe (float[1] x) => (float[1] y) { y = Relu (x) }'
# An error starts with its code, and may name a node, a source line and a C++ function before its cause.
_PREAMBLE = re.compile(
    r"^\[ONNXRuntimeError\] : \d+ : \w+ : |Non-zero status code returned .*?Status Message: "
    r"|/onnxruntime_src/\S+:\d+ .*?\)(?: const)?(?: \[with .*?\])? |Load model from .*? failed:"
)


class OnnxRuntimeTarget(GraphTarget):
    options = {"level": tuple(LEVELS)}  # noqa: RUF012

    def __init__(self) -> None:
        onnxruntime.set_default_logger_severity(_FATAL_ONLY)
        local = [each for each in reversed(onnxruntime.get_available_providers()) if each != _REMOTE]
        self._providers = {
            each.removesuffix("ExecutionProvider").lower(): each
            for each in local
            if each == _CPU or _starts(each)
        }

    def versions(self) -> dict[str, str]:
        return {"version": str(onnxruntime.__version__)}

    def libraries(self) -> tuple[str, ...]:
        return loaded_files("onnxruntime_pybind11_state", "libonnxruntime")

    def devices(self) -> list[str]:
        return list(self._providers)

    def traits(self, case: Case, device: str) -> Traits:
        if case.dtype is DType.BF16:
            raise Unsupported("ONNX Runtime takes no NumPy array of bf16")
        if case.dtype.integer and not case.dtype == case.wtype == DType.U8 and may_saturate(case):
            raise Unsupported("ONNX Runtime documents that products of such u8 and i8 values may saturate")
        if device == "cpu":
            return Traits()
        # Another provider hands the node to a library of its own, and doesn't say what that picks.
        narrows = case.dtype is DType.F32
        return Traits(possible_algorithm(case), tf32=narrows, down_converts=narrows)

    def session(self, model: bytes, case: Case, form: Form) -> Session:
        session = _session(model, self._providers[form.device], form.setting("level") or "all", case.threads)
        return lambda inputs: session.run(None, inputs)[0]

    def read(self, file: str) -> None:
        _session(file, _CPU, "none", 1)

    def translated(self, error: Exception) -> Exception:
        if not (type(error).__module__.startswith("onnxruntime") or isinstance(error, RuntimeError)):
            return error
        words = " ".join(_PREAMBLE.sub("", str(error)).split())[:400]
        return Unsupported(words) if type(error).__name__ == "NotImplemented" else Refused(words)


def _starts(provider: str) -> bool:
    """A build lists its providers whether or not this machine has their libraries and devices."""
    try:
        return (
            provider
            in _session(
                onnx.parser.parse_model(_PROBE).SerializeToString(), provider, "none", 1
            ).get_providers()
        )
    except Exception:
        return False


def _session(model: bytes | str, provider: str, level: str, threads: int) -> Any:
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = getattr(onnxruntime.GraphOptimizationLevel, LEVELS[level])
    options.intra_op_num_threads, options.log_severity_level = threads, _FATAL_ONLY
    # An idle session's threads would otherwise keep a core busy.
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return onnxruntime.InferenceSession(model, options, providers=[provider], enable_fallback=False)
