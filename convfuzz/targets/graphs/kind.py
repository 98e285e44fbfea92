"""What the registry's entries for the runtimes share. Each runtime is an extra that has its name."""

import importlib
import importlib.util
from abc import abstractmethod
from typing import TYPE_CHECKING

from convfuzz.errors import UserError
from convfuzz.targets.spec import TargetKind, TargetSpec

if TYPE_CHECKING:
    from convfuzz.case.case import Case
    from convfuzz.records.plan import Plan
    from convfuzz.targets.promises import Promises


class GraphRuntime(TargetKind):
    """Its `name` is also that of its package."""

    restarts_quickly = True
    runs_onnx = True
    users_choose_settings = True

    @abstractmethod
    def turn_off_telemetry(self) -> None:
        """Runs before the package is imported, since that is when its telemetry starts."""

    @property
    def promises(self) -> "Promises":
        from convfuzz.targets.graphs.promises import PROMISES

        return PROMISES

    def runs_as_published(self, case: "Case", is_forward: bool) -> bool:
        """A runtime computes no gradients, and PyTorch's exporter states pads."""
        from convfuzz.records.plan import plan_of
        from convfuzz.targets.graphs.form import Form

        form = Form.of(plan_of(case))
        return is_forward and form is not None and form.is_usual

    def plans_behind(self, plan: "Plan") -> list["Plan"]:
        from convfuzz.targets.graphs.form import Form
        from convfuzz.targets.graphs.padding import plainer_spellings

        form = Form.of(plan)
        assert form
        return [form._replace(spelling=each).plan for each in plainer_spellings(form.spelling)]

    def is_installed(self) -> bool:
        return all(importlib.util.find_spec(package) for package in (self.name, "onnx"))

    def preload(self, spec: TargetSpec) -> None:
        self.turn_off_telemetry()
        try:
            importlib.import_module(self.name)
            importlib.import_module("convfuzz.targets.graphs.target")
        except (ImportError, OSError) as error:
            raise UserError(
                f"{self.title} doesn't load: {error}. Install the extra: pip install 'convfuzz[{self.name}]'"
            ) from None
