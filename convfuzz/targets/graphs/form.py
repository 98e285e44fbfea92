"""The form of a case's graph, which a plan's name states: its operator, its spelling and its settings."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from convfuzz.case.case import Case
from convfuzz.case.kinds import DType, Fuse, Op
from convfuzz.records.plan import Plan
from convfuzz.targets.graphs.padding import PAD_NODE, SPELLINGS, can_spell

Choices = Mapping[str, tuple[str, ...]]
"""For each setting, its values. The first is the default, which a plan's name leaves out."""

CONV, CONV_TRANSPOSE = "conv", "convtranspose"
# The version of the operators that most exporters write, and the first in which Conv takes bf16.
_USUAL_OPSET, _BF16_OPSET = 17, 22
# The first in which Pad takes its counts as an input, and the oldest that the runtimes take.
_PAD_INPUT_OPSET, _OLDEST_OPSET = 11, 7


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


def operators(case: Case) -> tuple[str, ...]:
    """The operators that can compute the case."""
    if case.op is Op.WGRAD:
        return ()
    return (CONV if case.op is Op.FWD else CONV_TRANSPOSE,)


def plain_forms(case: Case, device: str) -> Iterator[Form]:
    """Each operator and spelling that can state the case, with default settings."""
    for operator in operators(case):
        forms = (Form(device, operator, spelling) for spelling in SPELLINGS[case.op])
        yield from (form for form in forms if can_state(case, form))


def graph_choices(case: Case, form: Form) -> Choices:
    """The settings of a graph that apply to this case."""
    opsets = (_BF16_OPSET,) if case.dtype is DType.BF16 else (_USUAL_OPSET, _PAD_INPUT_OPSET, _BF16_OPSET)
    choices = {
        "weights": ("constant", "input"),
        "shape": ("fixed", "batch", "dynamic"),
        "kernel": ("stated", "inferred"),
        "opset": tuple(map(str, opsets)),
    }
    if case.fuse is not Fuse.NONE:
        choices["bias"] = ("own", "batchnorm", "add")
    return choices


def can_state(case: Case, form: Form) -> bool:
    """Whether there is such a graph for the case. Any opset may be named, and not only those of `choices`."""
    if form.operator not in operators(case) or form.spelling not in SPELLINGS[case.op]:
        return False
    if not (form.setting("opset") or "0").isdigit():
        return False
    least = _PAD_INPUT_OPSET if form.spelling == PAD_NODE else _OLDEST_OPSET
    least = _BF16_OPSET if case.dtype is DType.BF16 else least
    return form.opset(case) >= least and can_spell(case, form.spelling, form.opset(case))
