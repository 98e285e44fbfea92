"""A library with two engines, whose faults differ by version. A build is a folder named for its version."""

from pathlib import Path

from convfuzz.case.kinds import Role
from convfuzz.records.plan import Plan
from convfuzz.targets.base import Runnable, Target, Unsupported
from convfuzz.targets.example import convolve
from convfuzz.targets.spec import TargetKind


def fault(pad=0, stride=1, error=1):
    """The error of a case's first element, which it has from this padding and this stride on."""
    return lambda case: error * (case.pad_before[-1] >= pad and case.stride[-1] >= stride)


# For each version, its engines with their faults.
VERSIONS = {
    "1": {"tiles": [fault(pad=8)], "plain": []},
    "2": {"tiles": [fault(pad=8)], "plain": []},
    "3": {"tiles": [fault(pad=8), fault(stride=3)], "plain": []},
    "4": {"tiles": [], "plain": []},
    "5": {"renamed": [fault(pad=8)], "plain": []},
    "6": {"tiles": [fault(pad=8)], "plain": [fault(pad=1, error=2)]},
    "7": {"tiles": [fault(pad=12)], "plain": []},
    "8": {"tiles": [fault(pad=8)], "plain": [fault(pad=8, stride=3)]},
}


class Kernel(Runnable):
    def __init__(self, case, engine, faults, rank):
        self.case, self.plan, self.faults, self.rank = case, Plan(engine), faults, rank

    def launch(self, buffers):
        x, w, y = map(buffers.array, (Role.X, Role.W, Role.Y))
        convolve(self.case, x, w, y)
        y[(0,) * y.ndim] += sum(error_of(self.case) for error_of in self.faults)


class VersionedTarget(Target):
    def __init__(self, version):
        self.version = version

    def takes(self):
        return frozenset({"stride"})

    def versions(self):
        return {"version": self.version}

    def plans(self, case, scope, stream):
        if (case.op, case.rank, case.dtype, case.layout) != ("fwd", 1, "f32", "nchw"):
            raise Unsupported("it has only a plain forward pass along one axis")
        engines = VERSIONS[self.version].items()
        return [Kernel(case, engine, faults, rank) for rank, (engine, faults) in enumerate(engines)]


class Versioned(TargetKind):
    name = "versioned"
    main_file = "libversioned"
    restarts_quickly = True

    def load(self, spec):
        return VersionedTarget(Path(spec.library).name)
