"""Lists the plans of both of cuDNN's APIs."""

from collections.abc import Sequence
from functools import partial

from convfuzz.case.case import Case
from convfuzz.case.features import BASIC, UNUSUAL
from convfuzz.targets.base import Runnable, Scope, Target, gathered
from convfuzz.targets.cudnn.backend import backend_plans
from convfuzz.targets.cudnn.geometry import filter_strides
from convfuzz.targets.cudnn.legacy import legacy_plans
from convfuzz.targets.cudnn.library import Library, cublas_version
from convfuzz.targets.cudnn.shapes import answer_shapes
from convfuzz.targets.loaded import loaded_files
from convfuzz.targets.shapes import Answers, Question


class CudnnTarget(Target):
    on_gpu = True

    def __init__(self, library: Library) -> None:
        self.library = library

    def takes(self) -> frozenset[str]:
        return BASIC | UNUSUAL | {"i8", "compute", "fuse", "threads"}

    def versions(self) -> dict[str, str]:
        others = {"build": "jit" if self.library.only_compiles else None, "cublas": cublas_version()}
        return {"version": self.library.version} | {name: each for name, each in others.items() if each}

    def libraries(self) -> tuple[str, ...]:
        return loaded_files("libcudnn")

    def plans(self, case: Case, scope: Scope, stream: int) -> list[Runnable]:
        handle = self.library.handle(stream)
        apis = [backend_plans, legacy_plans]
        if self.library.only_compiles:
            apis = [backend_plans]
        elif case.plan:
            apis = [legacy_plans if case.plan.startswith("algo") else backend_plans]
        plans = gathered(partial(api, self.library, handle, case, scope) for api in apis)
        self.library.require_own_parts()
        strides = filter_strides(case)
        for plan in plans:
            plan.filter_strides = strides
        return plans

    def answer_shapes(self, questions: Sequence[Question]) -> Answers:
        return answer_shapes(self.library, questions)
