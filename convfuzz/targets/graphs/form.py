"""The form of a case's graph, which a plan's name states: its operator, its spelling and its settings."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType, Fuse, Op
from convfuzz.oracle.profile import quantum_of
from convfuzz.records.plan import Plan
from convfuzz.targets.graphs.padding import PAD_NODE, PADS, SPELLINGS, can_spell

Choices = Mapping[str, tuple[str, ...]]
"""For each setting, its values. The first is the default, which a plan's name leaves out."""

CONV, CONV_TRANSPOSE = "conv", "convtranspose"
QDQ, QLINEAR_CONV, CONV_INTEGER = "qdq", "qlinearconv", "convinteger"
# The version of the operators that most exporters write, and the first in which Conv takes bf16.
_USUAL_OPSET, _BF16_OPSET = 17, 22
# The first in which Pad takes its counts as an input, and DequantizeLinear a scale for each channel.
PAD_INPUT_OPSET, _AXIS_OPSET = 11, 13
# The oldest that the runtimes take, and the first with quantized operators.
_OLDEST_OPSET, _QUANTIZED_OPSET = 7, 10


class Form(NamedTuple):
    device: str
    operator: str
    spelling: str
    settings: tuple[tuple[str, str], ...] = ()
    """Those that aren't at their defaults, by name."""

    @staticmethod
    def of(plan: Plan) -> "Form | None":
        """None for a name that no graph has."""
        words = plan.engine.split(":")
        return Form(words[0], words[1], words[2]).having(**plan.knobs) if len(words) == 3 else None

    @property
    def plan(self) -> Plan:
        settings = [f"{name}={value}" for name, value in self.settings] or ["default"]
        return Plan.of(f"{self.device}:{self.operator}:{self.spelling}", *settings)

    @property
    def is_usual(self) -> bool:
        """Whether it is what exporters and quantizers write by default."""
        return self.spelling == PADS and self.operator in (CONV, CONV_TRANSPOSE, QDQ) and not self.settings

    def setting(self, name: str) -> str | None:
        """None if it is at its default."""
        return dict(self.settings).get(name)

    def having(self, **settings: str) -> "Form":
        return self._replace(settings=tuple(sorted({**dict(self.settings), **settings}.items())))

    def without(self, name: str) -> "Form":
        return self._replace(settings=tuple(each for each in self.settings if each[0] != name))

    def without_defaults(self, choices: Choices) -> "Form":
        kept = (each for each in self.settings if each[1] not in choices.get(each[0], ())[:1])
        return self._replace(settings=tuple(kept))

    def opset(self, case: Case) -> int:
        return int(self.setting("opset") or graph_choices(case, self)["opset"][0])


def is_per_channel(case: Case) -> bool:
    return max(len(case.wscale), len(case.wzero)) > 1


def operators(case: Case) -> tuple[str, ...]:
    """The operators that can compute the case."""
    if case.op is Op.WGRAD or not (case.dtype.integer or case.out is case.dtype):
        return ()
    if not case.dtype.integer:
        return (CONV if case.op is Op.FWD else CONV_TRANSPOSE,)
    if (case.alpha, case.beta) != (1, 0):
        return ()
    is_fwd, has_bias = case.op is Op.FWD, case.fuse is not Fuse.NONE
    is_plain = (case.scales(case.result), case.zero_points(case.result)) == ((1,), (0,))
    to_bytes, to_floats = case.out in (DType.U8, DType.I8), case.out is DType.F32 and is_plain
    to_sums = case.out is DType.I32 and not case.epilogue.steps
    able = {
        QDQ: (to_bytes or (to_floats and _scales_are_exact(case))) and (is_fwd or _groups_are_alike(case)),
        QLINEAR_CONV: is_fwd
        and to_bytes
        and (not has_bias or (case.fuse, case.btype) == (Fuse.BIAS, DType.I32)),
        CONV_INTEGER: is_fwd and (to_sums or (to_floats and case.btype != DType.I32)),
    }
    return tuple(name for name, is_able in able.items() if is_able)


def _scales_are_exact(case: Case) -> bool:
    """A runtime may dequantize as scale·q + offset, which with other scales leaves noise where 0 is meant.

    Rounding to bytes takes that noise away again. In a float result it would be a false alarm.
    """
    return all(scale == quantum_of(scale) for scale in (case.xscale, *case.wscale, case.yscale))


def _groups_are_alike(case: Case) -> bool:
    """A ConvTranspose's groups share the axis of w that scales and zero points lie along."""
    return case.groups == 1 or all(case.w[1] % len(each) == 0 for each in (case.wscale, case.wzero))


def plain_forms(case: Case, device: str) -> Iterator[Form]:
    """Each operator and spelling that can state the case, with default settings."""
    for operator in operators(case):
        forms = (Form(device, operator, spelling) for spelling in SPELLINGS[case.op])
        yield from (form for form in forms if can_state(case, form))


def graph_choices(case: Case, form: Form) -> Choices:
    """The settings of a graph that apply to this case."""
    opsets = (_USUAL_OPSET, PAD_INPUT_OPSET, _AXIS_OPSET, _BF16_OPSET)
    choices = {
        "weights": ("constant", "input"),
        "shape": ("fixed", "batch", "dynamic"),
        "kernel": ("stated", "inferred"),
        "opset": tuple(str(each) for each in opsets if each >= _least_opset(case, form)),
    }
    if form.operator == QDQ:
        choices |= {"weights": ("constant", "input", "float"), "ends": ("floats", "bytes")}
    elif form.operator == CONV_INTEGER:
        choices["zero"] = ("constant", "input")
    elif form.operator != QLINEAR_CONV and case.fuse is not Fuse.NONE:
        choices["bias"] = ("own", "batchnorm", "add")
    return choices


def can_state(case: Case, form: Form) -> bool:
    """Whether there is such a graph for the case. Any opset may be named, and not only the usual ones."""
    if form.operator not in operators(case) or form.spelling not in SPELLINGS[case.op]:
        return False
    if not (form.setting("opset") or "0").isdigit() or (form.spelling == PAD_NODE and case.dtype.integer):
        return False
    return form.opset(case) >= _least_opset(case, form) and can_spell(case, form.spelling, form.opset(case))


def _least_opset(case: Case, form: Form) -> int:
    needs = {
        _OLDEST_OPSET: True,
        _QUANTIZED_OPSET: case.dtype.integer,
        PAD_INPUT_OPSET: form.spelling == PAD_NODE,
        _AXIS_OPSET: form.operator == QDQ and is_per_channel(case),
        _BF16_OPSET: case.dtype is DType.BF16,
    }
    return max(opset for opset, is_needed in needs.items() if is_needed)
