"""The CUDA data, reference and comparison against NumPy's."""

import os
import random
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from varied_cases import varied_cases

from convfuzz import Case
from convfuzz.case import data, tensors
from convfuzz.case.formats import rounded
from convfuzz.case.kinds import Role
from convfuzz.oracle.bounds import limits
from convfuzz.oracle.compare import Expectation, bits_of
from convfuzz.oracle.judge import judge
from convfuzz.records.plan import Algorithm, Plan, Traits
from convfuzz.runner.lane import Launch, MemoryBudget
from convfuzz.runner.status import SharedStatus
from convfuzz.targets.base import Runnable
from convfuzz.targets.cuda import stream_at

pytestmark = pytest.mark.gpu


class Act(Runnable):
    plan = Plan("act")
    workspace_bytes = 100

    def __init__(self, action):
        self.launch = action

    def launch(self, buffers): ...


def make_lane(budget=2**30):
    from convfuzz.runner.cuda.lane import lanes

    return lanes(SharedStatus(), MemoryBudget(budget, budget))[0]


@pytest.fixture(scope="module")
def lane():
    return make_lane()


def observe(lane, case, *actions, traits=Traits()):  # noqa: B008
    lane.submit(case, [Launch(Act(action), Plan("act", traits)) for action in actions], True)
    return lane.collect()


def writes(case, values):
    import cupy

    def action(buffers):
        bits_of(buffers.array(case.result))[...] = cupy.asarray(np.ascontiguousarray(bits_of(values)))

    return action


def assert_same_evidence(lane, case, traits):
    expectation = Expectation(case)
    right = rounded(expectation.expected, case.dtype)
    spoiled = right.copy()
    rng = random.Random(str(case))
    for _ in range(3):
        at = tuple(rng.randrange(size) for size in right.shape)
        spoiled[at] = rng.choice((77, expectation.before[at]))
    seen = observe(lane, case, writes(case, right), writes(case, spoiled), traits=traits)
    for values, observation in zip((right, spoiled), seen, strict=True):
        ours, theirs = observation.evidence, expectation.compare(values, limits(case, traits))
        assert not observation.strays and not observation.changed, case
        for name in ("wrong", "unwritten", "unexplained", "touched", "result_hash", "box", "picture"):
            assert getattr(ours, name) == getattr(theirs, name), (name, case)
        assert abs(ours.sharp - theirs.sharp) <= 1, case
        assert ours.max_bound == pytest.approx(theirs.max_bound, rel=1e-6), case
        for name in ("min_error", "max_error", "mean_error"):
            assert getattr(ours, name) == pytest.approx(getattr(theirs, name), rel=1e-6, abs=1e-8), (
                name,
                case,
            )
        assert (ours.first and ours.first.index) == (theirs.first and theirs.first.index), case
    assert not seen[0].evidence.wrong, case


def test_the_gpu_judges_as_the_host_does(lane):
    kinds = (Traits(), Traits(), Traits(tf32=True), Traits(Algorithm.FFT), Traits(Algorithm.WINOGRAD))
    for number, case in enumerate(varied_cases(300)):
        assert_same_evidence(lane, case, kinds[number % len(kinds)])
    for case in varied_cases(20, op="fwd", dtype="i8", data="ints"):
        assert_same_evidence(lane, case, Traits())


def test_long_sums_and_chunked_results_are_judged_alike(lane):
    assert_same_evidence(
        lane, Case.parse("wgrad x=7x2x61x53 w=3x2x2x3 stride=2,1 pad=1 data=normal"), Traits()
    )
    assert_same_evidence(
        lane, Case.parse("dgrad x=1x2x9x9 w=500x2x3x3 stride=2 dtype=f64 data=wide"), Traits()
    )
    case = Case.parse("fwd x=3x1x200x200 w=2x1x3x3 dtype=f16 beta=1")
    assert_same_evidence(make_lane(budget=2**22), case, Traits())


def test_the_gpu_makes_the_same_bits_as_the_host(lane):
    for case in varied_cases(150, seed=1, beta=1):
        held = {}

        def look(buffers, case=case, held=held):
            held.update({role: bits_of(buffers.array(role)).get() for role in (*case.inputs, case.result)})

        observe(lane, case, look)
        for role, bits in held.items():
            assert np.array_equal(bits, bits_of(data.tensor(case, role))), (role, case)


def test_a_users_own_tensors_reach_the_gpu(lane):
    case = Case.parse("fwd x=2x3x5 w=4x3x2 beta=2 layout=nhwc")
    rng = np.random.default_rng(0)
    arrays = {str(role): rng.normal(size=case.placements[role].shape) for role in (Role.X, Role.W, Role.Y)}
    assert_same_evidence(lane, tensors.adopt(case, arrays), Traits())


@pytest.mark.parametrize(
    ("place", "verdict", "words"),
    [
        (lambda b: b.workspace + 100, "out-of-bounds", "wrote 2 bytes past the end of the workspace"),
        (lambda b: b.address(Role.Y) - 8, "out-of-bounds", "before the start of y, up to 8 bytes away"),
        (lambda b: b.address(Role.Y) + 16, "out-of-bounds", "between the elements of y"),
        (lambda b: b.address(Role.X) + 2, "input-changed", "changed x"),
    ],
)
def test_stray_writes_are_seen(lane, place, verdict, words):
    import cupy

    case = Case.parse("fwd x=1x2x5 w=2x2x2 ygap=0,0,1")
    (seen,) = observe(lane, case, lambda b: cupy.cuda.runtime.memsetAsync(place(b), 7, 2, lane.stream))
    found, detail = judge(seen)
    assert found == verdict and words in detail
    (clean,) = observe(lane, case, lambda _: None)
    assert judge(clean)[0] == "unwritten"


def test_the_memory_of_a_kernels_local_arrays_is_given_back(lane):
    import cupy

    from convfuzz.runner.cuda.gpu import MOST_STACK_BYTES, runtime

    code = 'extern "C" __global__ void deep(int at) { volatile char a[12288]; a[at] = 1; a[0] = a[at + 1]; }'
    deep, stacks = cupy.RawKernel(code, "deep"), []

    def launch(_):
        deep((1,), (1,), (np.int32(5),))
        stacks.append(runtime.deviceGetLimit(runtime.cudaLimitStackSize))

    observe(lane, Case.parse("fwd x=1x2x5 w=2x2x2"), launch)
    assert stacks[0] > MOST_STACK_BYTES >= runtime.deviceGetLimit(runtime.cudaLimitStackSize)


POLLS_A_FAULT = """
import time, cupy
from convfuzz.targets.base import Fatal
from runner.test_device import Act, Case, Launch, make_lane

code = 'extern "C" __global__ void fault(long long n) { n += clock64(); while (clock64() < n); __trap(); }'
fault = cupy.RawKernel(code, "fault")
lane, case = make_lane(), Case.parse("fwd x=1x2x5 w=2x2x2")
fault.compile()
try:
    # Loading a kernel waits for the GPU, so a harmless launch comes first.
    for plan in (Act(lambda _: None), Act(lambda _: fault((1,), (1,), (10**9,)))):
        lane.submit(case, [Launch(plan, plan.plan)], True)
        while not lane.ready():
            time.sleep(0.01)
        print("ready")
        lane.collect()
except Fatal:
    print("fatal")
"""


def test_polling_a_lane_ends_when_its_kernel_faults():
    """It spoils the context, so it has a process of its own."""
    path = os.pathsep.join([str(Path(__file__).parents[1]), *sys.path])
    command, variables = [sys.executable, "-c", POLLS_A_FAULT], os.environ | {"PYTHONPATH": path}
    done = subprocess.run(command, env=variables, capture_output=True, text=True, timeout=120, check=False)
    assert done.stdout.split() == ["ready", "ready", "fatal"], done.stderr


def test_launches_on_other_streams_start_after_the_poisoning_and_end_before_the_check(lane):
    import cupy

    case = Case.parse("fwd x=2x32x48x48 w=32x32x3x3")
    right = cupy.asarray(rounded(Expectation(case).expected, case.dtype))
    delay = cupy.RawKernel(
        'extern "C" __global__ void delay(long long n) { n += clock64(); while (clock64() < n); }', "delay"
    )
    streams = []

    def write_after(cycles):
        def action(buffers):
            streams.append(buffers.launch_stream)
            with stream_at(buffers.launch_stream):
                delay((1,), (1,), (cycles,))
                buffers.array(case.result)[...] = right

        return action

    observe(lane, case.replace(seed=1), write_after(0))  # Compiling waits for the GPU, so it is done first.
    plans = [Act(write_after(cycles)) for cycles in (0, 0, 10**8)]
    for plan in plans:
        plan.roams = True
    lane.submit(case, [Launch(plan, plan.plan) for plan in plans], True)
    assert [judge(seen)[0] for seen in lane.collect()] == ["pass"] * 3
    assert len(set(streams)) == 3


@pytest.mark.parametrize("role", [Role.X, Role.W, Role.Y])
def test_a_write_of_all_ones_past_any_tensor_is_seen(lane, role):
    import cupy

    case = Case.parse("fwd x=1x2x5 w=3x2x2")

    def overrun(buffers):
        end = buffers.address(role) + case.placements[role].span_bytes
        cupy.cuda.runtime.memsetAsync(end, 0xFF, 4, lane.stream)

    (seen,) = observe(lane, case, overrun)
    assert [each.where for each in seen.strays] == [f"past the end of {role}"]


def test_a_heavy_case_borrows_memory_and_waits_until_the_gpu_can_spare_it(monkeypatch):
    from convfuzz.runner.cuda import gpu
    from convfuzz.runner.cuda.lane import lanes

    lane = lanes(SharedStatus(), MemoryBudget(share=2**27, loan=2**30))[0]
    light, heavy = (Case.parse(f"fwd x=2x1x3 w=1x1x1 xgap=0,0,{gap}") for gap in (2**25, 2**26))
    launches = [Launch(Act(lambda buffers: None), Act.plan)]
    assert (lane.capacity(light, launches), lane.capacity(heavy, launches)) == (0, 1)

    free = [2**30, 2**30, 2**40]
    monkeypatch.setattr(gpu.runtime, "memGetInfo", lambda: (free.pop(0) if free else 0, 2**40))
    assert observe(lane, heavy, lambda buffers: None)[0].evidence.unwritten == 6 and not free
    lane.release()
    monkeypatch.setattr(gpu, "_LOAN_SECONDS", 0.1)
    with pytest.raises(MemoryError):
        lane.submit(heavy, launches, False)
