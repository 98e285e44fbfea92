"""The lane for targets that work in host memory."""

from collections.abc import Sequence

import numpy as np

from convfuzz.case.case import Case
from convfuzz.case.formats import Array
from convfuzz.case.kinds import Role
from convfuzz.case.placement import Placement
from convfuzz.oracle.bounds import limits
from convfuzz.oracle.compare import Expectation, bits_of
from convfuzz.oracle.judge import Observation
from convfuzz.runner.child.guarded import Guarded, PageMap
from convfuzz.runner.floating import float_environment_restored
from convfuzz.runner.lane import AROUND_WORKSPACE, REFUSALS, Lane, Launch, LaunchResult, guard_word
from convfuzz.runner.status import Phase, SharedStatus
from convfuzz.targets.base import GARBAGE

# The reference and the comparison keep about this many bytes for each element of each tensor.
_BYTES_PER_ELEMENT = 128


class HostLane(Lane):
    """Runs one launch at a time, at once. It is also the `Buffers` that a plan sees."""

    def __init__(self, status: SharedStatus, budget: int) -> None:
        self._status = status
        self._budget = budget
        pages = PageMap()
        self._tensors = {role: Guarded(str(role), pages) for role in Role}
        self._workspace = Guarded("the workspace", pages)
        self._expectation: Expectation | None = None
        self._outcomes: list[LaunchResult] = []
        self._placements: dict[Role, Placement] = {}
        self.workspace = 0

    def address(self, role: Role) -> int:
        return self._tensors[role].address

    def array(self, role: Role) -> Array:
        return self._tensors[role].view(self._placements[role])

    def capacity(self, case: Case, launches: Sequence[Launch]) -> int:
        needed = sum(each.span_bytes + each.size * _BYTES_PER_ELEMENT for each in case.placements.values())
        return int(needed + launches[0].runnable.workspace_bytes <= self._budget)

    def submit(self, case: Case, launches: Sequence[Launch], detailed: bool) -> None:
        if self._expectation is None or self._expectation.case != case:
            self._expectation = Expectation(case)
        self._placements = case.placements
        self._outcomes = [self._run(self._expectation, launch, detailed) for launch in launches]

    def collect(self) -> list[LaunchResult]:
        return self._outcomes

    def _run(self, expectation: Expectation, launch: Launch, detailed: bool) -> LaunchResult:
        case = expectation.case
        contents = {**expectation.inputs, case.result: expectation.before}
        for role, values in contents.items():
            placement = self._placements[role]
            self._tensors[role].lay(placement.span_bytes, placement.offset_bytes, guard_word(case, role))
            bits_of(self.array(role))[...] = bits_of(values)
        workspace = self._workspace.lay(launch.runnable.workspace_bytes, 0, AROUND_WORKSPACE)
        workspace[:] = 0 if launch.clean_workspace else GARBAGE
        self.workspace = self._workspace.address
        self._status.enter(Phase.LAUNCH, launch.runnable)
        try:
            with float_environment_restored():
                launch.runnable.launch(self)
        except REFUSALS as refusal:
            return refusal
        finally:
            self._status.enter(Phase.OURS)
        evidence = expectation.compare(self.array(case.result), limits(case, launch.plan.traits), detailed)
        changed = [
            str(role)
            for role, values in expectation.inputs.items()
            if not np.array_equal(bits_of(self.array(role)), bits_of(values))
        ]
        strays = self._workspace.strays()
        for role in contents:
            strays += self._tensors[role].strays()
            if self._placements[role].has_gaps:
                strays += self._tensors[role].strays_in_gaps(self._placements[role])
        return Observation(evidence, tuple(strays), tuple(changed))
