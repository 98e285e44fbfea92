"""What a model's call of PyTorch can have beyond its case. A plan's settings name it.

    mkldnn/grads=input+weight+bias,wstrides=9x54x3x1
    slowdilated2d/op=slow_conv_dilated2d

Campaigns draw none of these: the target lists such a plan only for a case that names it.
"""

import re
from typing import NamedTuple

from convfuzz.case.case import Case, Shape, shape_text
from convfuzz.case.kinds import Op
from convfuzz.records.plan import Plan
from convfuzz.targets.pytorch import operators

GRADIENTS = ("input", "weight", "bias")
"""In the order of a backward call's results."""
_STRIDES = re.compile(r"[0-9]{1,10}(x[0-9]{1,10}){2,4}")


class Invocation(NamedTuple):
    gradients: tuple[str, ...] = ()
    """All that one backward call computes, unless that is just the case's result."""
    weight_strides: Shape = ()
    """Unless the weight is packed in the case's layout."""
    operator: str = ""
    """If the model calls a backend by its name."""

    @staticmethod
    def of(plan: Plan) -> "Invocation":
        """What the plan's settings name. Others are left out, so that no listed plan has its name."""
        gradients, strides, operator = (plan.knobs.get(name, "") for name in ("grads", "wstrides", "op"))
        return Invocation(
            tuple(name for name in GRADIENTS if name in gradients.split("+")),
            tuple(map(int, strides.split("x"))) if _STRIDES.fullmatch(strides) else (),
            operator if operator in operators.BACKENDS else "",
        )

    @property
    def words(self) -> list[str]:
        values = {"op": self.operator, "grads": "+".join(self.gradients)}
        values["wstrides"] = shape_text(self.weight_strides)
        return [f"{name}={value}" for name, value in values.items() if value]

    def mask(self, case: Case) -> list[bool]:
        """Which gradients the backward call is asked for."""
        return [name in (self.gradients or (own_gradient(case),)) for name in GRADIENTS]

    def fits(self, case: Case, transposed: bool) -> bool:
        """Whether it can stand for that case, which may be another than the model's."""
        is_forward = case.op is (Op.DGRAD if transposed else Op.FWD)
        if self.gradients and (is_forward or own_gradient(case) not in self.gradients):
            return False
        if self.weight_strides and not keeps_apart(case.w, self.weight_strides):
            return False
        kind = operators.is_transposed(self.operator), operators.is_backward(self.operator)
        return not self.operator or kind == (transposed, not is_forward)


PLAIN = Invocation()


def own_gradient(case: Case) -> str:
    """The gradient that is the case's result, if the case is a backward pass."""
    return "weight" if case.op is Op.WGRAD else "input"


def keeps_apart(shape: Shape, strides: Shape) -> bool:
    """Whether these strides give each element a place of its own."""
    if len(shape) != len(strides):
        return False
    span = 1
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1 and stride < span:
            return False
        span += (size - 1) * stride
    return True
