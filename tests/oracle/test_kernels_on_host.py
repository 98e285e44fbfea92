"""The CUDA kernels, compiled for the CPU, against NumPy. tests/runner/test_device.py runs them on a GPU."""

import ctypes
import dataclasses
import math
import mmap
import random
import shutil
import struct
import subprocess
from importlib import resources
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import pytest
from varied_cases import typed_cases, varied_cases

from convfuzz import Case
from convfuzz.case import data, tensors
from convfuzz.case.formats import numpy_type, rounded
from convfuzz.case.kinds import FP8, Role
from convfuzz.oracle import structs, tiling
from convfuzz.oracle.bounds import limits
from convfuzz.oracle.compare import Expectation, bits_of
from convfuzz.oracle.element import expected_at
from convfuzz.records.plan import Algorithm, Traits

MAP_NORESERVE = 0x4000


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    built = tmp_path_factory.mktemp("kernels") / "kernels.so"
    header, source = (
        Path(__file__).with_name("cuda_on_host.h"),
        resources.files("convfuzz.oracle") / "kernels.cu",
    )
    command = ["g++", "-O1", "-shared", "-fPIC", "-include", header, "-x", "c++", source, "-o", built]
    subprocess.run(command, check=True)
    library = ctypes.CDLL(str(built))

    def run(name, *arguments, rows=1):
        for row in range(rows):
            (ctypes.c_uint * 2).in_dll(library, "blockIdx")[1] = row
            library[name](
                *(ctypes.c_uint64(each if isinstance(each, int) else address(each)) for each in arguments)
            )

    return run


def address(array):
    return array.ctypes.data


def held(content):
    return np.frombuffer(bytearray(content), np.uint8)


class Device:
    """A case's buffers, in memory that costs only the pages that are touched."""

    def __init__(self, launch, case, traits=Traits(), given=None):  # noqa: B008
        self.launch, self.case, self.arrays = launch, case, {}
        for role in (*case.inputs, case.result):
            each = case.placements[role]
            memory = mmap.mmap(-1, each.span_bytes, flags=mmap.MAP_PRIVATE | MAP_NORESERVE)
            self.arrays[role] = np.ndarray(each.shape, numpy_type(each.dtype), memory, 0, each.byte_strides)
        self.result, self.squares = self.arrays[case.result], np.zeros(3)
        addresses = {role: address(array) for role, array in self.arrays.items()}
        self.packing = structs.pack_problem(case, addresses, given or {}, address(self.squares), None)
        self.problem, self.tiling = held(self.packing.packed), tiling.tiling_of(case, case.result)
        self.slot = held(structs.ADDRESS.pack(addresses[case.result]) + structs.pack_limits(case, traits))

    def fill(self):
        self.launch("fill_inputs", self.problem, rows=len(self.case.inputs))
        self.launch("fill_results", self.problem, self.slot)
        return self

    def evidence(self, *ends):
        """Of the result as it is, over the tiles between each of these ends and the next; else over all."""
        tally = held(bytes(structs.TALLY.size))
        for start, end in pairwise(ends or (0, self.tiling.tiles)):
            count = end - start
            sums = np.zeros(2 * count * self.tiling.tile_size)
            self.launch(self.packing.reference, self.problem, sums, start, count)
            self.launch("compare", self.problem, self.slot, tally, sums, start, count)
            self.launch("describe", self.problem, self.slot, tally, sums, start, count, 1)
        return structs.unpack_evidence(tally.tobytes(), 0, self.result.shape)


def assert_same_evidence(launch, case, traits):
    device, expectation, rng = (
        Device(launch, case, traits).fill(),
        Expectation(case),
        random.Random(str(case)),
    )
    for role, values in {**expectation.inputs, case.result: expectation.before}.items():
        assert np.array_equal(bits_of(device.arrays[role]), bits_of(values)), (role, case)
    values = rounded(expectation.expected, case.out)
    tiles = device.tiling.tiles
    for spoiled in (0, 3):
        for _ in range(spoiled):
            at = tuple(rng.randrange(size) for size in values.shape)
            bits_of(values)[at] = rng.choice((77, bits_of(expectation.before)[at]))
        bits_of(device.result)[...] = bits_of(values)
        ours = device.evidence(0, tiles // 2, tiles)
        theirs = expectation.compare(values, limits(case, traits))
        assert spoiled or not ours.wrong, case
        for name, value in dataclasses.asdict(theirs).items():
            if isinstance(value, float):
                # The two references round differently, which shows where the result is f64 too.
                assert name == "max_ratio" or getattr(ours, name) == pytest.approx(value, 1e-6, 1e-8), (
                    name,
                    case,
                )
            elif name not in ("first", "leaked", "sharp"):
                assert getattr(ours, name) == value, (name, case)
        assert abs(ours.sharp - theirs.sharp) <= 1, case
        assert (ours.first and ours.first.index) == (theirs.first and theirs.first.index), case
        if ours.first and math.isfinite(theirs.first.expected):
            assert ours.first.expected == pytest.approx(theirs.first.expected, 1e-9, 1e-9), case


@pytest.mark.parametrize("shortest_split", [1, 3, 10**9])
def test_the_kernels_make_and_judge_what_the_host_does(launch, monkeypatch, shortest_split):
    monkeypatch.setattr(tiling, "_SHORTEST_SPLIT", shortest_split)
    kinds = (Traits(), Traits(keeps_nan=True), Traits(reduced_sums=True), Traits(Algorithm.FFT))
    for number, case in enumerate([*varied_cases(120), *typed_cases(250)]):
        assert_same_evidence(launch, case, kinds[number % len(kinds)])
    assert_same_evidence(
        launch, Case.parse("fwd x=2x3x1 w=4x3x1 stride=2 pad=3 fuse=bias data=normal"), Traits()
    )


@pytest.mark.parametrize("dtype", FP8)
def test_fp8_is_rounded_as_on_the_host_at_and_between_all_its_values(launch, dtype):
    exact = np.arange(256, dtype=np.uint8).view(numpy_type(dtype)).astype(np.float32)
    ordered = np.sort(exact[np.isfinite(exact)])
    ties = np.append((ordered[1:] + ordered[:-1]) / 2, np.float32([464, 61440, 1e-30, 1e30]))
    values = np.concatenate([exact, ties, np.nextafter(ties, np.inf), np.nextafter(ties, -np.inf)]).astype(
        float
    )
    case = Case("fwd", (1, 1, len(values)), (1, 1, 1), dtype=dtype, out="f32")
    case = tensors.adopt(case, {"x": values.reshape(case.x), "w": np.ones(case.w)})
    one = np.ones(1)
    device = Device(
        launch, case, Traits(keeps_nan=True), {Role.X: address(values), Role.W: address(one)}
    ).fill()
    assert np.array_equal(bits_of(device.arrays[Role.X]).ravel(), bits_of(rounded(values, dtype)))
    device.result[...] = device.arrays[Role.X].astype(np.float32)
    evidence = device.evidence()
    assert (evidence.wrong, evidence.min_error, evidence.max_error) == (0, 0, 0)


@pytest.mark.parametrize("op", ["fwd", "dgrad", "wgrad"])
def test_a_view_may_span_more_than_32_bits_of_elements(launch, op):
    gaps = f"xgap=0,0,{2**30} ygap=0,0,{2**30}"
    assert_same_evidence(
        launch, Case.parse(f"{op} x=3x2x5 w=2x2x2 dtype=e4m3 out=f16 beta=1 {gaps}"), Traits()
    )


@pytest.mark.parametrize("layout", ["nchw", "nhwc", "chwn"])
@pytest.mark.parametrize("op", ["fwd", "dgrad"])
def test_the_last_element_of_a_giant_is_made_and_judged_as_the_second_check_has_it(launch, op, layout):
    # The sizes divide evenly, so the last tile ends in the last element.
    case = Case.parse(f"{op} x=3x2x30000x30000 w=2x2x1x1 dtype=i8 beta=2 layout={layout} seed=3")
    device = Device(launch, case)
    last, tiles, rows = tuple(length - 1 for length in case.x), device.tiling.tiles, device.tiling.rows
    assert device.result.size > 2**32
    source = case.factors[0]
    device.arrays[Role.W][...] = data.tensor(case, Role.W)
    for channel, height in product(range(2), range(rows.span - 1, rows.length, rows.span)):
        index = (last[0], channel, height, last[3])
        flat = np.array([np.ravel_multi_index(index, case.x)])
        device.arrays[source][index] = data.elements(case, source, flat)[0]
        device.result[index] = expected_at(case, index)
    assert not device.evidence(tiles - 1, tiles).wrong
    device.result[last] += 1
    evidence = device.evidence(tiles - 1, tiles)
    assert (evidence.first.index, evidence.first.expected) == (last, expected_at(case, last))
    assert evidence.box == tuple((at, at) for at in last) and evidence.picture[-1] == 2**63


@pytest.mark.parametrize("start", [8, 11])
def test_a_guard_is_filled_and_scanned_to_its_exact_ends(launch, start):
    memory, damage = np.zeros(64, np.uint8), np.zeros(3, np.uint64)
    guard = held(struct.pack("<3Q", address(memory) + start, 30, 0xFFF1FFF1FFF1FFF1))
    launch("fill_guards", guard)
    assert memory.tolist() == [(0xF1, 0xFF)[at % 2] * (start <= at < start + 30) for at in range(64)]
    launch("scan_guards", guard, damage)
    assert not damage.any()
    memory[[start, start + 29]] = 0
    launch("scan_guards", guard, damage)
    assert damage.tolist() == [2, 2**64 - 1, 29]


def test_a_changed_input_is_seen(launch):
    device = Device(launch, Case.parse("dgrad x=2x3x5 w=4x3x2 dtype=u8 fuse=bias layout=nhwc")).fill()
    changed = np.zeros(3, np.uint64)
    device.arrays[Role.W][3, 1, 0] += 1
    launch("verify_inputs", device.problem, changed, rows=3)
    assert changed.tolist() == [0, 1, 0]
