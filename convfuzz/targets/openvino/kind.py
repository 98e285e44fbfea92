"""OpenVINO's entry in the registry."""

import sys
from typing import TYPE_CHECKING

from convfuzz.targets.graphs.kind import GraphRuntime
from convfuzz.targets.spec import TargetSpec

if TYPE_CHECKING:
    from convfuzz.targets.base import Target
    from convfuzz.targets.reproducer import Reproducer


class OpenVino(GraphRuntime):
    name = "openvino"
    title = "OpenVINO"

    def turn_off_telemetry(self) -> None:
        # Importing openvino sends an event through this package. If that doesn't import, it uses a stub.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]

    def load(self, spec: TargetSpec) -> "Target":
        self.preload(spec)
        from convfuzz.targets.openvino.target import OpenVinoTarget

        return OpenVinoTarget()

    def reproducer(self, spec: TargetSpec) -> "Reproducer":
        from convfuzz.targets.openvino.reproducer import OpenVinoReproducer

        return OpenVinoReproducer()
