"""Runs graphs on each of OpenVINO's devices."""

import re
from collections.abc import Mapping
from typing import Any

import openvino

from convfuzz.case.case import Case
from convfuzz.case.formats import Array, numpy_type
from convfuzz.case.kinds import DType
from convfuzz.records.plan import Traits
from convfuzz.targets.base import Refused, Unsupported
from convfuzz.targets.graphs.form import Form
from convfuzz.targets.graphs.target import GraphTarget, Session
from convfuzz.targets.loaded import isa_limit, loaded_files
from convfuzz.targets.pairs import may_saturate
from convfuzz.targets.transforms import possible_algorithm

_CAPABILITIES = {DType.F32: "FP32", DType.F16: "FP16", DType.BF16: "BF16"}
# An error lists the source lines that passed it on, and may print a whole node, before its cause.
_PREAMBLE = re.compile(
    r"^(Exception from|Check '.*' failed at) \S+:\d+:$|^While validating .*:$"
    r"|FrontEnd API failed with \w+:|Model wasn't fully converted\.( Failed operations detailed log:)?"
    r"|^To facilitate the conversion(?s:.*)",
    re.MULTILINE,
)


class OpenVinoTarget(GraphTarget):
    options = {"hint": ("latency", "throughput")}  # noqa: RUF012

    def __init__(self) -> None:
        self._core = openvino.Core()
        self._capabilities = {
            device.lower(): self._core.get_property(device, "OPTIMIZATION_CAPABILITIES")
            for device in self._core.available_devices
        }

    def versions(self) -> dict[str, str]:
        return {"version": str(openvino.__version__).partition("-")[0], **isa_limit()}

    def libraries(self) -> tuple[str, ...]:
        return loaded_files("libopenvino.", "libopenvino_intel_cpu")

    def devices(self) -> list[str]:
        return list(self._capabilities)

    def default_dtypes(self) -> list[DType]:
        hints = (self._core.get_property(each.upper(), "INFERENCE_PRECISION_HINT") for each in self.devices())
        names = {hint.get_type_name() for hint in hints}
        return [dtype for dtype in (DType.F16, DType.BF16) if dtype in names]

    def traits(self, case: Case, device: str) -> Traits:
        if case.dtype is DType.F64:
            raise Unsupported("OpenVINO computes f64 in f32")
        if case.dtype.integer and case.wtype != DType.U8 and may_saturate(case):
            raise Unsupported("OpenVINO documents that products with such weights may saturate")
        self._precision(case, device)
        return Traits() if device == "cpu" else Traits(possible_algorithm(case))

    def session(self, model: bytes, case: Case, form: Form) -> Session:
        config: dict[str, Any] = {
            "INFERENCE_PRECISION_HINT": self._precision(case, form.device),
            "PERFORMANCE_HINT": (form.setting("hint") or "latency").upper(),
        }
        if form.device == "cpu":
            config |= {"INFERENCE_NUM_THREADS": case.threads, "ENABLE_CPU_PINNING": False}
        compiled = self._core.compile_model(self._core.read_model(model), form.device.upper(), config)
        request = compiled.create_infer_request()

        def run(inputs: Mapping[str, Array]) -> Array:
            request.infer({name: _shared(value) for name, value in inputs.items()}, share_outputs=True)
            output = request.get_output_tensor()
            result: Array = output.data
            return result.view(numpy_type("bf16")) if output.element_type == openvino.Type.bf16 else result

        return run

    def read(self, file: str) -> None:
        self._core.read_model(file)

    def translated(self, error: Exception) -> Exception:
        if not (type(error).__module__.startswith("openvino") or isinstance(error, RuntimeError)):
            return error
        return Refused(" ".join(_PREAMBLE.sub("", str(error)).split())[:400])

    def _precision(self, case: Case, device: str) -> str:
        """The case's own type where the device has it, and else f32. A device's default may be narrower."""
        for dtype in (case.dtype, DType.F32):
            if _CAPABILITIES.get(dtype) in self._capabilities[device]:
                return str(dtype)
        raise Unsupported(f"{device.upper()} computes neither in {case.dtype} nor in f32")


def _shared(value: Array) -> Any:
    """A tensor on the array's memory. NumPy's own types lack bf16, so that goes by its bits."""
    if value.dtype.name == "bfloat16":
        return openvino.Tensor(value.view("u2"), openvino.Shape(value.shape), openvino.Type.bf16)
    return openvino.Tensor(value, shared_memory=True)
