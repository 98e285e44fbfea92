"""Lanes on a GPU. Each has a stream, on which a case's data, reference, launches and checks run unattended.

An arena holds the inputs and the reference, then a guarded result and workspace for each launch.
Only a table goes to the GPU, and only the tallies come back.
"""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

import cupy
import numpy as np

from convfuzz.case import tensors
from convfuzz.case.case import Case
from convfuzz.case.formats import Array, numpy_type
from convfuzz.case.kinds import FP8, DataKind, Role
from convfuzz.oracle import structs
from convfuzz.oracle.judge import Observation, Stray
from convfuzz.oracle.tiling import tiling_of
from convfuzz.runner.cuda import gpu
from convfuzz.runner.cuda.gpu import runtime
from convfuzz.runner.cuda.streams import StreamSpread
from convfuzz.runner.cuda.timing import StreamTimer
from convfuzz.runner.lane import (
    AROUND_WORKSPACE,
    REFUSALS,
    Lane,
    Launch,
    LaunchResult,
    MemoryBudget,
    guard_word,
    stray,
)
from convfuzz.runner.messages import COMPARISON, DATA, REFERENCE
from convfuzz.runner.status import Phase, SharedStatus
from convfuzz.targets.base import ALIGNMENT, GARBAGE, GUARD_BYTES, Refused, Unsupported, aligned

# Small cases leave most of a GPU idle, so several run at once. CUDA has 8 hardware queues by default.
LANES = 8
_MOST_LAUNCHES = 128
_TABLE_BYTES = 2**18
_USUAL_ARENA = 2**28
_THREADS = 256
_MOST_BLOCKS = 2048
# A reference too large to keep is made and compared about this many elements at a time.
_CHUNK = 2**25
_WORDS_PER_THREAD = 2
_SQUARES_BYTES = ALIGNMENT
_CHANGED = struct.Struct("<3Q")
_ONES = 2**64 - 1
_FOUR_TIMES = 0x0001_0001_0001_0001


class _Guard(NamedTuple):
    start: int
    length: int
    word: int
    """The eight bytes that it repeats."""
    side: str
    name: str
    launch: int | None
    """The launch whose buffer it guards; None for an input."""


def _slot(size: int) -> int:
    return 2 * GUARD_BYTES + aligned(size)


def _blocks(threads: int) -> int:
    return min(-(-threads // _THREADS), _MOST_BLOCKS)


class DeviceLane(Lane):
    """One stream with its memory. It is also the `Buffers` that a plan sees."""

    def __init__(
        self,
        status: SharedStatus,
        stream: Any,
        streams: Sequence[Any],
        arenas: list[gpu.Arena],
        budget: MemoryBudget,
    ) -> None:
        self._status, self._budget, self._stream = status, budget, stream
        self.stream = self.launch_stream = stream.ptr
        self._spread = StreamSpread(stream, streams)
        # Other lanes launch on this stream too, so its being busy says nothing of this lane's work.
        self._finished = cupy.cuda.Event(disable_timing=True)
        self._arena = gpu.Arena(self._stream, arenas)
        self._usual = min(_USUAL_ARENA, budget.share // LANES)
        self._pinned: gpu.Pinned | None = None
        self._timer = StreamTimer()
        self._addresses: dict[Role, int] = {}
        self._given: dict[Role, Any] = {}
        self._guards: list[_Guard] = []
        self._refusals: list[LaunchResult | None] = []
        self._detailed = False
        self._case: Case
        self._problem: structs.Problem
        self._packed: Array
        """The problem as an array of one element, which CuPy passes to a kernel by value."""
        self.workspace = 0

    def address(self, role: Role) -> int:
        return self._addresses[role]

    def array(self, role: Role) -> Any:
        placement = self._case.placements[role]
        if placement.dtype in FP8:
            raise Unsupported(f"CuPy has no arrays of {placement.dtype}")
        memory = cupy.cuda.UnownedMemory(self._addresses[role], placement.span_bytes, self)
        pointer = cupy.cuda.MemoryPointer(memory, 0)
        return cupy.ndarray(placement.shape, numpy_type(placement.dtype), pointer, placement.byte_strides)

    def capacity(self, case: Case, launches: Sequence[Launch]) -> int:
        result = case.placements[case.result]
        used = self._shared_bytes(case)
        # A large case takes as much memory as it may, since each batch costs a reference.
        budget = self._budget.of(case)
        limit = self._usual if 4 * (used + result.span_bytes) < self._usual else budget
        for count, launch in enumerate(launches[:_MOST_LAUNCHES]):
            used += _slot(result.offset_bytes + result.span_bytes) + _slot(launch.runnable.workspace_bytes)
            if used > (limit if count else budget):
                return count
        return min(len(launches), _MOST_LAUNCHES)

    def ready(self) -> bool:
        return gpu.is_over(self._finished)

    def submit(self, case: Case, launches: Sequence[Launch], detailed: bool) -> None:
        self._case, self._detailed = case, detailed
        self._timer.reset(self.timed)
        with gpu.watched(), self._stream:
            try:
                self._submit(case, launches)
            except MemoryError:
                self._arena.contents = None
                raise

    def collect(self) -> list[LaunchResult]:
        with gpu.watched():
            self._finished.synchronize()
            gpu.shrink_stacks()
        assert self._pinned is not None
        case, count = self._case, len(self._refusals)
        tallies_at = _CHANGED.size + len(self._guards) * structs.DAMAGE.size
        answer = self._pinned.read(tallies_at + count * structs.TALLY.size)
        changed, strays = self._damage(answer) if answer[:tallies_at] != bytes(tallies_at) else ((), {})
        shape = case.placements[case.result].shape
        outcomes: list[LaunchResult] = []
        for number, refusal in enumerate(self._refusals):
            at = tallies_at + number * structs.TALLY.size
            plain = refusal is not None or (not self._detailed and structs.plainly_passes(answer, at))
            evidence = None if plain else structs.unpack_evidence(answer, at, shape)
            mine = (*strays.get(number, ()), *strays.get(None, ()))
            outcomes.append(Observation(evidence, mine, changed) if refusal is None else refusal)
        return outcomes

    def timings(self) -> list[tuple[str, float]]:
        with gpu.watched():
            return self._timer.read()

    def release(self) -> None:
        with gpu.watched():
            self._arena.free()

    def _damage(self, answer: bytes) -> tuple[tuple[str, ...], dict[int | None, list[Stray]]]:
        self._arena.contents = None
        flags = _CHANGED.unpack_from(answer)
        strays: dict[int | None, list[Stray]] = {}
        for number, guard in enumerate(self._guards):
            written, first, last = structs.DAMAGE.unpack_from(
                answer, _CHANGED.size + number * structs.DAMAGE.size
            )
            if written:
                found = stray(guard.side, guard.name, guard.length, written, first ^ _ONES, last)
                strays.setdefault(guard.launch, []).append(found)
        return tuple(str(role) for role, flag in zip(self._case.inputs, flags, strict=False) if flag), strays

    def _chunk(self, case: Case) -> int:
        """Tiles of the reference that are held at a time."""
        tiling = tiling_of(case, case.result)
        most = self._budget.of(case) // 4 // (tiling.tile_size * structs.SUMS_BYTES)
        return tiling.tiles if tiling.tiles <= most else min(most, _CHUNK // tiling.tile_size)

    def _sums_bytes(self, case: Case) -> int:
        return aligned(self._chunk(case) * tiling_of(case, case.result).tile_size * structs.SUMS_BYTES)

    def _shared_bytes(self, case: Case) -> int:
        inputs = (case.placements[role] for role in case.inputs)
        guarded = sum(_slot(each.offset_bytes + each.span_bytes) for each in inputs)
        return _TABLE_BYTES + _SQUARES_BYTES + self._sums_bytes(case) + guarded + ALIGNMENT

    def _place(self, at: int, size: int, word: int, name: str, launch: int | None, gaps: bool = False) -> int:
        """Notes the guards around a buffer that starts one guard after `at`, and returns its address."""
        start, word = at + GUARD_BYTES, word * _FOUR_TIMES
        self._guards.append(_Guard(at, GUARD_BYTES, word, "before", name, launch))
        self._guards.append(_Guard(start + size, GUARD_BYTES, word, "past", name, launch))
        if gaps:
            # An input outlasts a submission, so its gaps can't be filled anew. They keep their GARBAGE.
            self._guards.append(
                _Guard(start, size, _ONES if launch is None else word, "inside", name, launch)
            )
        return start

    def _place_tensor(self, at: int, role: Role, launch: int | None) -> tuple[int, int]:
        """The tensor's address, and where the next buffer may go."""
        each = self._case.placements[role]
        address = self._place(
            at + each.offset_bytes, each.span_bytes, guard_word(self._case, role), role, launch, each.has_gaps
        )
        return address, at + _slot(each.offset_bytes + each.span_bytes)

    def _submit(self, case: Case, launches: Sequence[Launch]) -> None:
        result, stream = case.placements[case.result], self.stream
        per_launch = _slot(result.offset_bytes + result.span_bytes)
        needed = self._shared_bytes(case) + sum(
            per_launch + _slot(each.runnable.workspace_bytes) for each in launches
        )
        self._arena.reserve(needed, self._usual, self._budget.share)
        self._pinned = self._pinned or gpu.Pinned(_TABLE_BYTES)
        loaded = self._arena.contents == case
        if not loaded:
            self._upload_given(case)

        slots = aligned(self._arena.address)
        squares = slots + _TABLE_BYTES
        sums = squares + _SQUARES_BYTES
        at = inputs_at = sums + self._sums_bytes(case)
        self._guards = []
        for role in case.inputs:
            self._addresses[role], at = self._place_tensor(at, role, None)
        garbage_from = at if loaded else inputs_at
        places = []
        for number, launch in enumerate(launches):
            address, at = self._place_tensor(at, case.result, number)
            places.append(
                (
                    address,
                    self._place(
                        at, launch.runnable.workspace_bytes, AROUND_WORKSPACE, "the workspace", number
                    ),
                )
            )
            at += _slot(launch.runnable.workspace_bytes)

        given = {role: array.data.ptr for role, array in self._given.items()}
        filter_strides = launches[0].runnable.filter_strides
        self._problem = structs.pack_problem(case, self._addresses, given, squares, filter_strides)
        problem = self._packed = np.frombuffer(self._problem.packed, f"V{len(self._problem.packed)}")
        table: list[bytes] = []
        for (address, _), launch in zip(places, launches, strict=True):
            table += (structs.ADDRESS.pack(address), structs.pack_limits(case, launch.plan.traits))
        table.append(
            struct.pack(f"<{3 * len(self._guards)}Q", *[n for each in self._guards for n in each[:3]])
        )
        guards = slots + len(launches) * structs.SLOT_BYTES
        changed = guards + len(self._guards) * structs.GUARD_BYTES
        damage = changed + _CHANGED.size
        tallies = damage + len(self._guards) * structs.DAMAGE.size
        answer_bytes = tallies + len(launches) * structs.TALLY.size - changed
        self._pinned.write(b"".join(table) + bytes(answer_bytes))
        runtime.memcpyAsync(
            slots,
            self._pinned.address,
            changed + answer_bytes - slots,
            runtime.memcpyHostToDevice,
            stream,
        )
        guard_words = max(each.length for each in self._guards) // 8
        guard_grid = (_blocks(guard_words // _WORDS_PER_THREAD), len(self._guards))
        input_grid = (_blocks(max(tiling_of(case, role).tiles for role in case.inputs)), len(case.inputs))
        result_grid = (_blocks(tiling_of(case, case.result).tiles), len(launches))
        with self._timer.timing(DATA, stream):
            runtime.memsetAsync(garbage_from, GARBAGE, at - garbage_from, stream)
            self._run("fill_guards", guard_grid, guards)
            if not loaded:
                runtime.memsetAsync(squares, 0, _SQUARES_BYTES, stream)
                self._run("fill_inputs", input_grid, problem)
            self._run("fill_results", result_grid, problem, slots)
        # A reference that is held whole is made first, so that no plan can have changed its inputs.
        is_whole = self._chunk(case) == tiling_of(case, case.result).tiles
        if is_whole and not loaded:
            with self._timer.timing(REFERENCE, stream):
                self._reference(sums, 0, self._chunk(case))
        spread = zip(launches, self._spread.fork(launches), places, strict=True)
        self._refusals = [self._launch(launch, on, *place) for launch, on, place in spread]

        self._status.enter(Phase.WAIT)
        self._spread.join()
        if None in self._refusals:  # Otherwise no plan has made a result.
            with self._timer.timing(COMPARISON, stream):
                self._compare(slots, tallies, sums, len(launches), is_whole)
        with self._timer.timing(DATA, stream):
            self._run("verify_inputs", input_grid, problem, changed)
            if result.has_gaps:
                around = np.uint64(guard_word(case, case.result) * _FOUR_TIMES)
                self._run("wipe_results", result_grid, problem, slots, around)
            self._run("scan_guards", guard_grid, guards, damage)
        runtime.memcpyAsync(self._pinned.address, changed, answer_bytes, runtime.memcpyDeviceToHost, stream)
        self._finished.record(self._stream)
        wiped = any(case.placements[role].has_gaps for role in case.inputs)
        self._arena.contents = None if wiped else case

    def _compare(self, slots: int, tallies: int, sums: int, launches: int, has_reference: bool) -> None:
        tiles, chunk = tiling_of(self._case, self._case.result).tiles, self._chunk(self._case)
        for start in range(0, tiles, chunk):
            count = min(chunk, tiles - start)
            if not has_reference:
                self._reference(sums, start, count)
            self._run("compare", (_blocks(count), launches), self._packed, slots, tallies, sums, start, count)
            self._run("describe", (1, 1), self._packed, slots, tallies, sums, start, count, launches)

    def _upload_given(self, case: Case) -> None:
        own = case.reads if case.data_kind is DataKind.FILE else ()
        self._given = {
            role: cupy.asarray(tensors.given(case, role).astype(np.float64).ravel()) for role in own
        }

    def _reference(self, sums: int, start: int, count: int) -> None:
        splits = self._problem.splits
        if splits > 1:
            runtime.memsetAsync(sums, 0, self._sums_bytes(self._case), self.stream)
        self._run(self._problem.reference, (_blocks(count * splits), 1), self._packed, sums, start, count)

    def _run(self, name: str, grid: tuple[int, int], *arguments: int | np.uint64 | Array) -> None:
        gpu.kernel(name)(grid, (_THREADS,), arguments, stream=self._stream)

    def _launch(self, launch: Launch, stream: int, result: int, workspace: int) -> LaunchResult | None:
        self.launch_stream, self._addresses[self._case.result], self.workspace = stream, result, workspace
        if launch.clean_workspace and launch.runnable.workspace_bytes:
            runtime.memsetAsync(workspace, 0, launch.runnable.workspace_bytes, stream)
        self._status.enter(Phase.LAUNCH, launch.runnable)
        try:
            with self._timer.timing(launch.plan.engine, stream):
                launch.runnable.launch(self)
        except Refused as refusal:
            # A poisoned context makes every launch fail, and so may a full GPU. Neither is a refusal.
            runtime.deviceSynchronize()
            return MemoryError("the GPU is full") if gpu.is_nearly_full() else refusal
        except REFUSALS as refusal:
            return refusal
        return None


def lanes(status: SharedStatus, budget: MemoryBudget) -> list[Lane]:
    arenas: list[gpu.Arena] = []
    with gpu.watched():
        streams = [cupy.cuda.Stream() for _ in range(LANES)]
        return [DeviceLane(status, stream, streams, arenas, budget) for stream in streams]
