"""Lists oneDNN's implementations of a case as plans."""

import ctypes
import math
import re
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

from convfuzz.case.case import Case
from convfuzz.case.features import BASIC, UNUSUAL
from convfuzz.case.kinds import DataKind, Op
from convfuzz.records.plan import Algorithm, Plan, Traits, plan_of
from convfuzz.targets.base import Runnable, Scope, Target, Unsupported, gathered
from convfuzz.targets.loaded import isa_limit, loaded_files
from convfuzz.targets.onednn.api import Handles, Library
from convfuzz.targets.onednn.plan import Implementation, refusing_as
from convfuzz.targets.onednn.problem import Problem, Request, Variant
from convfuzz.targets.onednn.shapes import answer_shapes
from convfuzz.targets.shapes import Answers, Question

_OUTSIDE_PLAN_ALPHABET = re.compile(r"[^a-z0-9_.:+-]")
# Such as ref:any, also where another implementation wraps it.
_REFERENCE = re.compile(r"(^|\+)ref")
# The reference loop nests take about as long for this many steps as all else on a small case does.
_REFERENCE_STEPS = 50_000
# Beyond this many steps, plus so many for each multiplication, a sound loop nest would pass for a hang.
_MOST_STEPS, _MOST_STEPS_EACH = 10**7, 20
# A deconvolution's backward passes only wrap convolutions, and most implementations ignore `deterministic`.
# So a campaign asks for each on this share of the cases.
_EXTRA_SHARE = 0.25


class OneDnnTarget(Target):
    def __init__(self, library: Library) -> None:
        self._library = library
        # Only an OpenMP build takes a number of threads.
        library.start()

    def takes(self) -> frozenset[str]:
        threads = ["threads"] if self._library.has_openmp else []
        return BASIC | UNUSUAL | {"i8", "fuse", "scales", "zero-points", *threads}

    def versions(self) -> dict[str, str]:
        return {"version": self._library.version, **isa_limit()}

    def libraries(self) -> tuple[str, ...]:
        return loaded_files("libdnnl", "libgomp", "libiomp", "libomp", "libtbb")

    def plans(self, case: Case, scope: Scope, stream: int) -> list[Runnable]:
        self._library.set_threads(case.threads)
        return gathered(partial(self._plans_of, case, scope, each) for each in self._requests(case, scope))

    def forget(self) -> None:
        """Empties its cache, which takes two layouts for one if they differ only along axes of size 1."""
        capacity = ctypes.c_int()
        self._library.call("get_primitive_cache_capacity", ctypes.byref(capacity))
        for size in (0, capacity.value):
            self._library.call("set_primitive_cache_capacity", size)

    def answer_shapes(self, questions: Sequence[Question]) -> Answers:
        return answer_shapes(self._library, questions)

    def _requests(self, case: Case, scope: Scope) -> list[Request]:
        """What to ask of oneDNN. Unless a plan names determinism, only data that rounds asks for that."""
        can_ask = self._library.has_deterministic
        if settings := plan_of(case).settings:
            requests = [Request("deconv" in settings, "deterministic" in settings and can_ask)]
        else:
            extra = case.plan is not None or scope.compiled or _draw(case, "extra") < _EXTRA_SHARE
            rounds = case.data_kind not in (DataKind.INTS, DataKind.WIDE) and not case.dtype.integer
            asks = extra and rounds and can_ask and case.plan is None
            requests = [
                Request(deconv, deterministic)
                for deterministic in ((False, True) if asks else (False,))
                for deconv in ((False, True) if extra or case.op is Op.DGRAD else (False,))
            ]
        return [each for each in requests if each.takes(case)]

    def _plans_of(self, case: Case, scope: Scope, request: Request) -> list[Implementation]:
        with Handles(self._library) as handles, refusing_as(Unsupported):
            problem = Problem(handles, case, request)
            listed = list(self._distinct(problem))
            if not listed:
                raise Unsupported("oneDNN has no implementation of this case for this CPU")
            plans = [each for each in listed if each.plan.is_selected_by(case.plan)]
            if plans and not _runs_references(case, scope):
                plans = [each for each in plans if not _REFERENCE.search(each.plan)]
                if not plans:
                    raise Unsupported("only oneDNN's reference loops take this case, and would take too long")
            problem.keep_for(plans)
            return plans

    def _distinct(self, problem: Problem) -> Iterator[Implementation]:
        """Each implementation in each variant, but for those that repeat an earlier variant's layouts."""
        seen: list[Implementation] = []
        algorithms = [Algorithm.DIRECT, *([Algorithm.WINOGRAD] if self._has_winograd(problem) else [])]
        for variant in Variant:
            for each in self._implementations(problem, variant, algorithms):
                if not any(other.plan.engine == each.plan.engine and each.repeats(other) for other in seen):
                    yield each
                    seen.append(each)

    def _has_winograd(self, problem: Problem) -> bool:
        """Asks once, with every layout free. Some deconvolutions answer to Winograd, and aren't one."""
        listed = problem.implementations(Variant.BLOCKED, Algorithm.WINOGRAD)
        return any("wino" in self._library.implementation(each) for each in listed)

    def _implementations(
        self, problem: Problem, variant: Variant, algorithms: list[Algorithm]
    ) -> Iterator[Implementation]:
        counts: Counter[str] = Counter()
        for algorithm in algorithms:
            traits = Traits(algorithm, nondeterministic=not problem.request.deterministic)
            for rank, descriptor in enumerate(problem.implementations(variant, algorithm)):
                engine = _OUTSIDE_PLAN_ALPHABET.sub("_", self._library.implementation(descriptor).lower())
                counts[engine] += 1
                settings = problem.request.settings
                if variant is not Variant.WEIGHTS:
                    settings.append(variant.name.lower())
                if counts[engine] > 1:  # Different implementations can share a name.
                    settings.append(str(counts[engine]))
                yield Implementation(problem, descriptor, Plan.of(engine, *settings, traits=traits), rank)


def _runs_references(case: Case, scope: Scope) -> bool:
    """Whether the reference loops run: on small cases, and on too few larger ones to raise the mean time."""
    steps = case.work
    if case.op is Op.DGRAD:  # It tries every tap at every place in x, whatever the stride.
        steps = math.prod(case.x) * math.prod(case.w[2:]) * case.w[0] // case.groups
    if steps > _MOST_STEPS + _MOST_STEPS_EACH * case.work:
        return False
    return case.plan is not None or scope.compiled or _draw(case) * steps <= _REFERENCE_STEPS


def _draw(case: Case, purpose: str = "") -> float:
    """A number from 0 to 1 that the case decides."""
    return zlib.crc32(f"{case}{purpose}".encode()) / 2**32
