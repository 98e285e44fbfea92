"""A function's part in an export. Its file comes from the spec, which the user typed, not from the corpus."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from convfuzz.case.case import Case
from convfuzz.case.formats import FORMATS
from convfuzz.case.kinds import DType
from convfuzz.case.quantization import UNQUANTIZED
from convfuzz.targets.reproducer import Fields, Reproducer
from convfuzz.targets.spec import TargetSpec

_KEYS = ("op", "mode", "dtype", "out", "compute", "layout", "fuse", "tf32", "threads")


class FunctionReproducer(Reproducer):
    has_plans = False
    needs = "NumPy, and what the function imports"

    def __init__(self, spec: TargetSpec) -> None:
        self.title, self._spec = f"{spec.name}()", spec

    def without_folders(self) -> Reproducer:
        return FunctionReproducer(replace(self._spec, home=Path(self._spec.home).name, search_path=(".",)))

    def type_code(self, dtype: DType) -> str:
        return FORMATS[dtype].numpy

    def context(self, cases: Sequence[Case]) -> Fields:
        home = self._spec.home
        return {"spec": self._spec, "module": Path(home).stem if home.endswith(".py") else None}

    def fields(self, case: Case, cases: Sequence[Case]) -> Fields:
        return {name: getattr(case, name) for name in (*_KEYS, *UNQUANTIZED)}
