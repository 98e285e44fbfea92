"""A library with two engines, whose faults differ by version. A build is a folder named for its version."""

from pathlib import Path

from convfuzz.case.kinds import Role
from convfuzz.records.plan import Plan
from convfuzz.targets.base import Runnable, Target, Unsupported
from convfuzz.targets.example import convolve
from convfuzz.targets.spec import TargetKind


def padded(least):
    return lambda case: case.pad_before[-1] >= least


def strided(case):
    return case.stride[-1] >= 3


# For each version, its engines, each with the conditions on which it is wrong.
VERSIONS = {
    "1": {"tiles": [padded(8)], "plain": []},
    "2": {"tiles": [padded(8)], "plain": []},
    "3": {"tiles": [padded(8), strided], "plain": []},
    "4": {"tiles": [], "plain": []},
    "5": {"renamed": [padded(8)], "plain": []},
    "6": {"tiles": [padded(8)], "plain": [padded(1)]},
    "7": {"tiles": [padded(12)], "plain": []},
}


class Kernel(Runnable):
    def __init__(self, case, engine, faults, rank):
        self.case, self.plan, self.faults, self.rank = case, Plan(engine), faults, rank

    def launch(self, buffers):
        x, w, y = map(buffers.array, (Role.X, Role.W, Role.Y))
        convolve(self.case, x, w, y)
        if any(fails(self.case) for fails in self.faults):
            y[(0,) * y.ndim] += 1 + self.rank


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
