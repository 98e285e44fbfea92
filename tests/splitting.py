"""A library whose split sums lose their tail, by a rule as irregular as that of cuBLASLt.

It stands in for a library in tests of regions and of published layers, and proves nothing about cuBLASLt.
"""

import contextlib
from unittest import mock

import numpy as np

from convfuzz.case.kinds import Role
from convfuzz.records.plan import Plan
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.base import Runnable, Target, Unsupported
from convfuzz.targets.registry import KINDS
from convfuzz.targets.spec import TargetKind

ON = ["--target", "splitting"]
SMALLEST = "wgrad x=1x1x21512 w=8x1x1 dtype=f16 plan=by_image/split=2"
LAYERS = [
    "wgrad x=8x64x55x55 w=16x64x1x1 dtype=f16 layout=nhwc",
    "wgrad x=23x192x35x35 w=32x192x1x1 dtype=bf16 layout=nhwc",
    "wgrad x=2x256x28x343 w=32x256x1x1 dtype=f16 layout=nhwc",
]
KERNELS = {"by_image": ("split_sum",), "flat": ("split_sum",), "rival": ("other_sum",), "plain": ("loops",)}


def summed_terms(rows, columns, terms):
    splits = min(terms // 1280, 132 // (-(-rows // 128) * -(-columns // 64)))
    blocks, tail = divmod(terms, 64)
    return terms - tail if splits > max(8, tail) and blocks % splits == 0 else terms


class Product(Runnable):
    """`by_image` sums each image apart, and the others the whole batch. `rival` has a fault of its own."""

    def __init__(self, case, plan, rank):
        self.case, self.plan, self.rank = case, Plan(plan), rank

    def launch(self, buffers):
        x, w, y = map(buffers.array, (Role.X, Role.W, Role.Y))
        x, y = (each.astype("f4").reshape(*each.shape[:2], -1) for each in (x, y))
        if self.plan.engine != "by_image":
            x, y = (each.transpose(1, 0, 2).reshape(1, each.shape[1], -1) for each in (x, y))
        is_sound = self.plan == "plain" or (self.plan == "rival" and len(w) < 16)
        terms = x.shape[2] if is_sound else summed_terms(*w.shape[:2], x.shape[2])
        w[...] = np.matmul(y[..., :terms], x[..., :terms].transpose(0, 2, 1)).sum(0).reshape(w.shape)


class SplittingTarget(Target):
    def takes(self):
        return frozenset()

    def versions(self):
        return {"version": "1"}

    def plans(self, case, scope, stream):
        if case.op != "wgrad" or max(case.w[2:]) > 1 or max(case.pad_before):
            raise Unsupported("it has only the weight gradients of pointwise layers")
        splits = case.dtype.itemsize == 2 and case.w[0] % 8 == 0
        offered = ["flat"] * (splits and case.layout == "nhwc" and case.w[1] % 8 == 0) + ["plain"]
        unlisted = ["by_image/split=2", "rival"] * (splits and bool(case.plan or scope.unlisted))
        return [
            Product(case, plan, offered.index(plan) if plan in offered else None)
            for plan in offered + unlisted
        ]


class Splitting(TargetKind):
    name = "splitting"

    def main_kernel(self, kernels):
        return "".join(kernels[:1])

    def load(self, spec):
        return SplittingTarget()


def _kernels(sandbox, case, scope):
    plans = SplittingTarget().plans(case, scope, 0)
    return {each.plan: KERNELS[each.plan.engine] for each in plans if each.plan.is_selected_by(case.plan)}


@contextlib.contextmanager
def installed():
    """Only a GPU's sandbox names kernels, so that is stood in for too."""
    KINDS.append(Splitting())
    try:
        with mock.patch.object(Sandbox, "kernels", _kernels):
            yield
    finally:
        KINDS.pop()
