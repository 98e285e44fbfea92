"""A plan: one way in which a library computes a case, with what it says of its own arithmetic."""

from collections.abc import Collection
from enum import StrEnum
from functools import cache, cached_property
from typing import Any, NamedTuple, Self

from convfuzz.case.case import Case


class Algorithm(StrEnum):
    DIRECT = "direct"
    FFT = "fft"
    WINOGRAD = "winograd"


class Traits(NamedTuple):
    """What a plan declares. Its error bound follows from this and the case."""

    algorithm: Algorithm = Algorithm.DIRECT
    tf32: bool = False
    """It may round f32 inputs to TF32."""
    down_converts: bool = False
    """It may convert f32 tensors to f16."""
    reduced_sums: bool = False
    """It may keep partial sums in the tensors' dtype, though the compute type is wider."""
    nondeterministic: bool = False
    compiled: bool = False
    """It compiles a kernel at run time."""
    deprecated: bool = False
    """It uses a setting that the library has deprecated, so its faults rank last."""
    delegates: bool = False
    """It hands each case to one of the library's other engines, so its name says little of a fault."""
    keeps_nan: bool = False
    """It promises that a NaN or an infinity in its inputs reaches the result."""
    rounds_bias: bool = False
    """It may round a float bias to a whole number of the integer sum's units."""

    @property
    def notes(self) -> tuple[str, ...]:
        """The traits as the words that are printed and stored, such as fft and reduced-sums."""
        return _notes(self)

    @staticmethod
    def from_notes(notes: Collection[str]) -> "Traits":
        """The inverse of `notes`. Other words are left out."""
        algorithm = next((each for each in Algorithm if each in notes), Algorithm.DIRECT)
        return Traits(algorithm, *(note in notes for note in _FLAG_NOTES))


_FLAG_NOTES = tuple(name.replace("_", "-") for name in Traits._fields[1:])
_NO_TRAITS = Traits()


@cache
def _notes(traits: Traits) -> tuple[str, ...]:
    flags = [note for note, holds in zip(_FLAG_NOTES, traits[1:], strict=True) if holds]
    return tuple(flags if traits.algorithm is Algorithm.DIRECT else [str(traits.algorithm), *flags])


class Plan(str):
    """An engine with its settings and its traits.

    It is also the string that names it in a line, `engine` or `engine/setting,setting`, and it compares
    and hashes as that name. The empty plan stands for "before any plan was listed".
    """

    traits: Traits

    def __new__(cls, name: str = "", traits: Traits = _NO_TRAITS) -> Self:
        plan = super().__new__(cls, name)
        plan.traits = traits
        return plan

    def __reduce__(self) -> tuple[Any, ...]:
        return Plan, (str(self), self.traits)

    @classmethod
    def of(cls, engine: str, *settings: str, traits: Traits = _NO_TRAITS) -> Self:
        return cls(f"{engine}/{','.join(settings)}" if settings else engine, traits)

    @cached_property
    def engine(self) -> str:
        return self.partition("/")[0]

    @cached_property
    def settings(self) -> tuple[str, ...]:
        """Such as ("k2=4", "k3=0") or ("deterministic",). Empty where the engine stands alone."""
        return tuple(filter(None, self.partition("/")[2].split(",")))

    @cached_property
    def knobs(self) -> dict[str, str]:
        """The settings that have a value."""
        return dict(setting.split("=", 1) for setting in self.settings if "=" in setting)

    def with_traits(self, **changes: Any) -> "Plan":
        return Plan(self, self.traits._replace(**changes))

    def is_selected_by(self, wanted: str | None) -> bool:
        """Whether `plan=wanted` in a line means this plan. An engine alone means all its plans."""
        return wanted is None or wanted in (self, self.engine)


def plan_of(case: Case) -> Plan:
    """The plan that a case names, without traits; empty if it names none."""
    return Plan(case.plan or "")
