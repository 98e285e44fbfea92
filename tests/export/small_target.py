"""A whole new target in one module: a library whose one kernel forgets the last tap of a long filter."""

import numpy as np

from convfuzz.case.kinds import Role
from convfuzz.records.plan import Plan
from convfuzz.targets.base import Runnable, Target, Unsupported
from convfuzz.targets.reproducer import Reproducer
from convfuzz.targets.spec import TargetKind

# The library's source, which the target and its reproducers both run.
LIBRARY = """
def correlate(x, w, y):
    taps = w.shape[2] - (w.shape[2] > 4)
    y[...] = sum(w[:, :, tap] @ x[:, :, tap : tap + y.shape[2]] for tap in range(taps))
"""
TEMPLATE = f"""{{% extends skeleton %}}
{{% block call %}}{LIBRARY}
def call(c, scratch):
    floats = (ctypes.cast(t.address, ctypes.POINTER(ctypes.c_float)) for t in (c.x, c.w, c.y))
    correlate(*map(np.ctypeslib.as_array, floats, (c.x.shape, c.w.shape, c.y.shape)))
{{% endblock %}}"""


class Kernel(Runnable):
    plan = Plan("loops")

    def launch(self, buffers):
        exec(LIBRARY, names := {"np": np})
        names["correlate"](*map(buffers.array, (Role.X, Role.W, Role.Y)))


class SmallTarget(Target):
    def takes(self):
        return frozenset()

    def versions(self):
        return {"version": "1.0"}

    def plans(self, case, scope, stream):
        if (
            case.op != "fwd"
            or case.rank != 1
            or any(case.pad_before)
            or (case.dtype, case.layout) != ("f32", "nchw")
        ):
            raise Unsupported("it has only a plain forward pass along one axis")
        return [Kernel()]


class SmallReproducer(Reproducer):
    title = "Small"

    def template(self, suffix):
        return TEMPLATE

    def type_code(self, dtype):
        return dtype


class Small(TargetKind):
    name = "small"
    restarts_quickly = True

    def load(self, spec):
        return SmallTarget()

    def reproducer(self, spec):
        return SmallReproducer()
