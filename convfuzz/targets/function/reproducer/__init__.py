"""A function's part in an export. Its file comes from the spec, which the user typed, not from the corpus."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from convfuzz.case.case import Case
from convfuzz.case.formats import FORMATS
from convfuzz.case.kinds import FLOATS, DType
from convfuzz.case.quantization import UNQUANTIZED
from convfuzz.records.plan import plan_of
from convfuzz.targets.function.target import ENGINE
from convfuzz.targets.reproducer import Fields, Reproducer
from convfuzz.targets.spec import TargetSpec

_KEYS = ("op", "mode", "dtype", "out", "compute", "layout", "fuse", "tf32", "threads")
_CALLING = ("signature", "allocations", "autotuning", "call")
# A module's docstring, and its imports.
_HEAD = re.compile(r'"""(.*)\."""\n(?:(?:import|from) .*\n|\n)*')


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
        poisons = (f"torch.{FORMATS[each].numpy}: 0x{FORMATS[each].poison:X}" for each in FLOATS)
        return {
            "spec": self._spec,
            "module": Path(home).stem if home.endswith(".py") else None,
            "calling": _calling_source() if _is_kernels(cases) else "",
            "poisons": ", ".join(poisons),
        }

    def fields(self, case: Case, cases: Sequence[Case]) -> Fields:
        if _is_kernels(cases):
            return {"threads": case.threads, "plan": case.plan or plan_of(cases[0]).engine}
        return {name: getattr(case, name) for name in (*_KEYS, *UNQUANTIZED)}


def _is_kernels(cases: Sequence[Case]) -> bool:
    """Whether these ran on a kernel with PyTorch's signature, whose engine says how to call it."""
    return plan_of(cases[0]).engine not in ("", ENGINE)


def _calling_source() -> str:
    """The code by which convfuzz itself calls a kernel, without its imports."""
    texts = ((Path(__file__).parents[1] / "kernel" / f"{name}.py").read_text() for name in _CALLING)
    return "\n".join(_HEAD.sub(r"# ---- \1\n\n", text, count=1) for text in texts)
