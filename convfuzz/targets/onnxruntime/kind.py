"""ONNX Runtime's entry in the registry."""

import os
from typing import TYPE_CHECKING

from convfuzz.targets.graphs.kind import GraphRuntime
from convfuzz.targets.spec import TargetSpec

if TYPE_CHECKING:
    from convfuzz.targets.base import Target
    from convfuzz.targets.reproducer import Reproducer


class OnnxRuntime(GraphRuntime):
    name = "onnxruntime"
    title = "ONNX Runtime"

    def turn_off_telemetry(self) -> None:
        # Its API's switch comes too late: by then it has written a device's id and sent a first event.
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"

    def load(self, spec: TargetSpec) -> "Target":
        self.preload(spec)
        from convfuzz.targets.onnxruntime.target import OnnxRuntimeTarget

        return OnnxRuntimeTarget()

    def reproducer(self, spec: TargetSpec) -> "Reproducer":
        from convfuzz.targets.onnxruntime.reproducer import OnnxRuntimeReproducer

        return OnnxRuntimeReproducer()
