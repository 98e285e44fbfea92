"""Plans of the backend API: what the heuristics offer, each engine by index, and sampled knobs."""

import contextlib
from dataclasses import replace
from functools import cache, partial
from random import Random

from convfuzz.case.case import Case
from convfuzz.case.features import UNUSUAL, features_of
from convfuzz.records.plan import Algorithm, Plan, Traits
from convfuzz.targets.base import Buffers, Runnable, Scope, Unsupported, gathered
from convfuzz.targets.cudnn import knobs as knob_settings
from convfuzz.targets.cudnn.constants import (
    DEPRECATED_KNOBS,
    Attr,
    BehaviorNote,
    Descriptor,
    HeurMode,
    NumericalNote,
    Type,
)
from convfuzz.targets.cudnn.descriptors import Descriptors, Device, Setting
from convfuzz.targets.cudnn.fusion import EngineSet, engine_sets, fusion
from convfuzz.targets.cudnn.graph import Graph
from convfuzz.targets.cudnn.knobs import Knobs
from convfuzz.targets.cudnn.library import Library
from convfuzz.targets.cudnn.promises import common_limit_passed
from convfuzz.targets.cudnn.staging import WORKSPACE, Staging
from convfuzz.targets.cudnn.variants import Variant, variants

_DESCRIPTOR = Type.BACKEND_DESCRIPTOR
_MOST_KNOBS = 16
_WINOGRAD = frozenset(note for note in NumericalNote if note.name.startswith("WINOGRAD"))
_COMPILED = Plan(traits=Traits(compiled=True, tf32=True))
_REORDERS = frozenset(
    {BehaviorNote.REQUIRES_FILTER_INT8x32_REORDER, BehaviorNote.REQUIRES_BIAS_INT8x32_REORDER}
)


class _Listing:
    """One graph of a case, and its engines. It lasts until the last of its plans is closed."""

    def __init__(
        self, library: Library, device: Device, case: Case, engines: EngineSet, variant: Variant
    ) -> None:
        self.library, self.device, self.case = library, device, case
        self.engines, self.variant, self.form = engines, variant, fusion(case, engines)
        self.owner = Descriptors(library)
        self.open_plans = 0
        self.graph: Graph
        self._engines: dict[int, Traits | None] = {}

    def offered(self) -> list[tuple[int, Knobs, int]]:
        """Each engine's index, knobs and configuration, best first."""
        owner, found = self.owner, []
        for mode in (HeurMode.A, HeurMode.FALLBACK):
            try:
                heuristics = owner.make(
                    Descriptor.ENGINEHEUR,
                    (Attr.ENGINEHEUR_OPERATION_GRAPH, _DESCRIPTOR, self.graph.descriptor),
                    (Attr.ENGINEHEUR_MODE, Type.HEUR_MODE, mode),
                    *self.device.settings(description=Attr.ENGINEHEUR_DEVICEPROP),
                )
                configs = owner.members(heuristics, Attr.ENGINEHEUR_RESULTS, Descriptor.ENGINECFG)
            except Unsupported:
                continue
            for config in configs:
                (engine,) = owner.members(config, Attr.ENGINECFG_ENGINE, Descriptor.ENGINE, 1)
                index = owner.number(engine, Attr.ENGINE_GLOBAL_INDEX)
                if index not in self._engines:
                    self._note(index, engine)
                found.append((index, self._knobs(config), config))
        return found

    def name(self, index: int) -> str:
        return f"{self.engines}{index}{self.variant}"

    def engine_count(self) -> int:
        return self.owner.number(self.graph.descriptor, Attr.OPERATIONGRAPH_ENGINE_GLOBAL_COUNT)

    def traits(self, index: int) -> Traits | None:
        """An engine's traits; None if it doesn't take this graph."""
        if index not in self._engines:
            try:
                self._note(index, self._engine(index))
            except Unsupported:
                self._engines[index] = None
        return self._engines[index]

    def ranges(self, index: int) -> dict[int, range]:
        owner, ranges = self.owner, {}
        with contextlib.suppress(Unsupported):
            for info in owner.members(
                self._engine(index), Attr.ENGINE_KNOB_INFO, Descriptor.KNOB_INFO, _MOST_KNOBS
            ):
                least = owner.number(info, Attr.KNOB_INFO_MINIMUM_VALUE)
                most = min(owner.number(info, Attr.KNOB_INFO_MAXIMUM_VALUE), 2**62)
                values = range(least, most + 1, max(1, owner.number(info, Attr.KNOB_INFO_STRIDE)))
                if values:
                    ranges[owner.number(info, Attr.KNOB_INFO_TYPE, Type.KNOB_TYPE)] = values
        return ranges

    def configure(self, index: int, knobs: Knobs) -> int:
        settings: list[Setting] = [(Attr.ENGINECFG_ENGINE, _DESCRIPTOR, self._engine(index))]
        choices = [
            self.owner.make(
                Descriptor.KNOB_CHOICE,
                (Attr.KNOB_CHOICE_KNOB_TYPE, Type.KNOB_TYPE, knob),
                (Attr.KNOB_CHOICE_KNOB_VALUE, Type.INT64, value),
            )
            for knob, value in knobs.items()
        ]
        if choices:
            settings.append((Attr.ENGINECFG_KNOB_CHOICES, _DESCRIPTOR, choices))
        return self.owner.make(Descriptor.ENGINECFG, *settings)

    def _engine(self, index: int) -> int:
        return self.owner.make(
            Descriptor.ENGINE,
            (Attr.ENGINE_OPERATION_GRAPH, _DESCRIPTOR, self.graph.descriptor),
            (Attr.ENGINE_GLOBAL_INDEX, Type.INT64, index),
            *self.device.settings(description=Attr.ENGINE_DEVICEPROP),
        )

    def _note(self, index: int, engine: int) -> None:
        behaviour = self.owner.notes(engine, Attr.ENGINE_BEHAVIOR_NOTE, Type.BEHAVIOR_NOTE)
        numerical = self.owner.notes(engine, Attr.ENGINE_NUMERICAL_NOTE, Type.NUMERICAL_NOTE)
        traits = _traits(numerical, behaviour)
        if self.variant is Variant.FAST:
            traits = traits._replace(reduced_sums=True)
        # An engine that needs its filter reordered first would misread any other.
        misreads = _REORDERS.intersection(behaviour) and self.variant is not Variant.REORDERED
        self._engines[index] = None if misreads else traits

    def _knobs(self, config: int) -> Knobs:
        owner, scratch = self.owner, _scratch_choices(self.library)
        return {
            owner.number(each, Attr.KNOB_CHOICE_KNOB_TYPE, Type.KNOB_TYPE): owner.number(
                each, Attr.KNOB_CHOICE_KNOB_VALUE
            )
            for each in owner.fill(config, Attr.ENGINECFG_KNOB_CHOICES, scratch)
        }


@cache
def _scratch_choices(library: Library) -> list[int]:
    """Descriptors into which a configuration's knobs are read, since cuDNN doesn't say how many it has."""
    return Descriptors(library).blanks(Descriptor.KNOB_CHOICE, _MOST_KNOBS)


@cache
def _traits(numerical: tuple[int, ...], behaviour: tuple[int, ...]) -> Traits:
    algorithm = Algorithm.FFT if NumericalNote.FFT in numerical else Algorithm.DIRECT
    return Traits(
        Algorithm.WINOGRAD if _WINOGRAD.intersection(numerical) else algorithm,
        tf32=NumericalNote.TENSOR_CORE in numerical,
        down_converts=NumericalNote.DOWN_CONVERT_INPUTS in numerical,
        reduced_sums=NumericalNote.REDUCED_PRECISION_REDUCTION in numerical,
        nondeterministic=NumericalNote.NONDETERMINISTIC in numerical,
        compiled=BehaviorNote.RUNTIME_COMPILATION in behaviour,
        keeps_nan=NumericalNote.STRICT_NAN_PROP in numerical,
    )


class _EnginePlan(Runnable):
    roams = True

    def __init__(self, listing: _Listing, index: int, knobs: Knobs, traits: Traits) -> None:
        self._listing, self.index, self.knobs = listing, index, knobs
        self.plan = knob_settings.plan_with(listing.name(index), knobs, traits)
        self.rank = None
        self.config = self._built = 0

    def prepare(self) -> None:
        listing = self._listing
        if self.rank is None and any(self.knobs.get(knob) for knob in DEPRECATED_KNOBS):
            self.plan = self.plan.with_traits(deprecated=True)
        self._built = listing.owner.make(
            Descriptor.EXECUTION_PLAN,
            *listing.device.settings(Attr.EXECUTION_PLAN_HANDLE, Attr.EXECUTION_PLAN_DEVICEPROP),
            (
                Attr.EXECUTION_PLAN_ENGINE_CONFIG,
                _DESCRIPTOR,
                self.config or listing.configure(self.index, self.knobs),
            ),
        )
        own_bytes = listing.owner.number(self._built, Attr.EXECUTION_PLAN_WORKSPACE_SIZE)
        zeros = listing.form.adds_zeros(listing.case)
        self._staging = Staging(listing.library, listing.case, listing.variant, zeros, own_bytes)
        self.workspace_bytes = self._staging.size

    def launch(self, buffers: Buffers) -> None:
        library, tensors = self._listing.library, self._listing.graph.tensors
        at = self._staging.enter(buffers)
        with Descriptors(library) as owner:
            pack = owner.make(
                Descriptor.VARIANT_PACK,
                (Attr.VARIANT_PACK_UNIQUE_IDS, Type.INT64, list(tensors)),
                (Attr.VARIANT_PACK_DATA_POINTERS, Type.VOID_PTR, [at[name] for name in tensors.values()]),
                (Attr.VARIANT_PACK_WORKSPACE, Type.VOID_PTR, at[WORKSPACE]),
            )
            status = library.BackendExecute(library.handle(buffers.launch_stream), self._built, pack)
            library.require_own_parts()
            if status:
                library.insist(status, self.rank is not None, library.words(status))
        self._staging.leave(buffers)

    def close(self) -> None:
        self._listing.open_plans -= 1
        if not self._listing.open_plans:
            self._listing.owner.close()


def backend_plans(
    library: Library, handle: int, case: Case, scope: Scope, description: int = 0
) -> list[Runnable]:
    """The plans for the GPU of `handle`, or for that of a `description`, which needs none to be here."""
    device, compiles = Device(handle, description), _compiles(library, case, scope)
    may_compile = _compiles(library, case, replace(scope, compiled=True))
    wants_generic = scope.leading or any(name.startswith(EngineSet.GENERIC) for name in scope.also)
    generic = may_compile and wants_generic

    def plans_of(engines: EngineSet, variant: Variant) -> list[_EnginePlan]:
        # The engines that compile take no vectors, and ConvBiasAct's no alpha: the generic set stands in.
        takes = engines is not EngineSet.BIAS_ACT and variant.lanes == 1
        listing = _Listing(library, device, case, engines, variant)
        narrowed = replace(scope, compiled=compiles and takes, leading=scope.leading and takes)
        return _plans_of(listing, case, narrowed, may_compile and takes)

    plans = gathered(
        partial(plans_of, engines, variant)
        for engines, variant in _graphs(library, case)
        if compiles or generic or case.plan or engines is not EngineSet.GENERIC
    )
    if plans or compiles or case.plan:
        return plans
    passed = common_limit_passed(case, _COMPILED)
    why = passed.words if passed else "Those that compile at run time were not asked for"
    raise Unsupported(f"no precompiled engine takes this case. {why}")


def _graphs(library: Library, case: Case) -> list[tuple[EngineSet, Variant]]:
    wanted = knob_settings.named_variant(case.plan)
    return [
        (engines, variant)
        for engines in engine_sets(case, library.only_compiles)
        for variant in variants(case)
        if (variant is wanted or not case.plan) and (variant.lanes == 1 or engines is not EngineSet.GENERIC)
    ]


def _compiles(library: Library, case: Case, scope: Scope) -> bool:
    """Whether to list the engines that compile. A build that has no others always lists them where it may.

    Past their documented limits they can only show a missing refusal. The usual kinds of case look for those.
    """
    if not common_limit_passed(case, _COMPILED):
        return scope.compiled or library.only_compiles
    return scope.compiled and not features_of(case, UNUSUAL)


def _plans_of(listing: _Listing, case: Case, scope: Scope, may_compile: bool) -> list[_EnginePlan]:
    try:
        listing.graph = Graph(listing.owner, listing.device, case, listing.form, listing.variant)
        plans = _list(listing, case, scope, may_compile)
        listing.open_plans = len(plans)
        return plans
    finally:
        if not listing.open_plans:
            listing.owner.close()


def _list(listing: _Listing, case: Case, scope: Scope, may_compile: bool) -> list[_EnginePlan]:
    named = knob_settings.parse_name(case.plan) if case.plan else None
    plans: dict[str, _EnginePlan] = {}
    within_limits = not named and features_of(case, UNUSUAL)
    asked = filter(None, map(knob_settings.parse_name, sorted(scope.also)))
    also = [index for index, _ in asked if listing.name(index) in scope.also]

    choices = listing.offered()
    leading = _leading(listing, choices) if scope.leading else set()

    def add(index: int, knobs: Knobs, rank: int | None = None) -> _EnginePlan | None:
        traits = listing.traits(index)
        compiles = scope.compiled or named or rank in leading or (may_compile and index in also)
        if traits is None or (traits.compiled and not compiles):
            return None
        runnable = _EnginePlan(listing, index, knobs, traits)
        if within_limits and rank not in leading and common_limit_passed(case, runnable.plan):
            return None
        return plans.setdefault(runnable.plan, runnable)

    for rank, (index, knobs, config) in enumerate(choices):
        runnable = add(index, knobs, rank) if not named or index == named[0] else None
        if runnable and runnable.rank is None:
            runnable.rank, runnable.config = rank, config
    if named and named[1] is not None:
        if case.plan and case.plan.startswith(listing.engines) and (runnable := add(named[0], named[1])):
            # As typed, whatever the order of its knobs.
            runnable.plan = Plan(case.plan, runnable.plan.traits)
        return list(plans.values())
    random = Random(str(case))
    offered = {runnable.index: runnable.knobs for runnable in plans.values()}
    indices = [named[0]] if named else range(listing.engine_count() if scope.unlisted or scope.knobs else 0)
    for index in indices if named or scope.unlisted else also:
        if index not in offered:
            add(index, {})
    # A compiled engine costs a second for each setting, so it gets samples only when it is asked for by name.
    tunable = [
        index for index in indices if (traits := listing.traits(index)) and (named or not traits.compiled)
    ]
    weights = [1 + len(tunable) // 2 * (index in also) for index in tunable]
    for index in random.choices(tunable, weights, k=scope.knobs) if tunable else ():
        if ranges := listing.ranges(index):
            add(index, knob_settings.sample(random, ranges, offered.get(index)))
    if named or scope.most_compiled is None:
        return list(plans.values())
    compiled = [each for each in plans.values() if each.plan.traits.compiled]
    random.shuffle(compiled)
    one_each = {each.index: each for each in compiled if each.index in also}
    kept = [*one_each.values(), *compiled[: scope.most_compiled if scope.compiled else 0]]
    kept += [each for each in compiled if each.rank in leading]
    return [each for each in plans.values() if not each.plan.traits.compiled or each in kept]


def _leading(listing: _Listing, choices: list[tuple[int, Knobs, int]]) -> set[int]:
    """The best rank of each engine that compiles and is offered before any that doesn't."""
    best: dict[int, int] = {}
    for rank, (index, _, _) in enumerate(choices):
        if (traits := listing.traits(index)) and not traits.compiled:
            break
        best.setdefault(index, rank)
    return set(best.values())
