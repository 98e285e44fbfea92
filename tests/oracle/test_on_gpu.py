"""What only a GPU can show of the oracle: real fp8 tensor cores, and whole tensors past 2^32 elements."""

import numpy as np
import pytest
from runner.test_device import make_lane, observe
from varied_cases import typed_cases

from convfuzz import Case
from convfuzz.case import data
from convfuzz.case.formats import FORMATS, rounded
from convfuzz.case.kinds import Role
from convfuzz.oracle.bounds import limits
from convfuzz.oracle.compare import Expectation, bits_of
from convfuzz.oracle.element import expected_at
from convfuzz.oracle.judge import Observation, judge
from convfuzz.records.plan import Traits

pytestmark = pytest.mark.gpu


def bits_in(buffers, case, role):
    """A tensor as unsigned integers, since CuPy has no fp8."""
    import cupy

    each = case.placements[role]
    pointer = cupy.cuda.MemoryPointer(
        cupy.cuda.UnownedMemory(buffers.address(role), each.span_bytes, buffers), 0
    )
    return cupy.ndarray(each.shape, f"u{each.dtype.itemsize}", pointer, each.byte_strides)


def test_every_type_is_made_and_judged_as_on_the_host():
    import cupy

    lane = make_lane()
    for case in typed_cases(150):
        expectation, held = Expectation(case), {}
        values = rounded(expectation.expected, case.out)
        bits_of(values).flat[-1] = 77

        def act(buffers, case=case, values=values, held=held):
            held.update({role: bits_in(buffers, case, role).get() for role in case.inputs})
            bits_in(buffers, case, case.result)[...] = cupy.asarray(np.ascontiguousarray(bits_of(values)))

        (seen,) = observe(lane, case, act)
        assert all(np.array_equal(held[role], bits_of(expectation.inputs[role])) for role in held), case
        theirs = expectation.compare(values, limits(case, Traits()))
        for name in ("wrong", "unwritten", "touched", "nonfinite", "unbounded", "result_hash", "box"):
            assert getattr(seen.evidence, name) == getattr(theirs, name), (name, case)
        assert not seen.strays and not seen.changed, case


def on_tensor_cores(case, fast):
    """A 1×1 forward pass as cuBLASLt's product of fp8 matrices."""
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() < (8, 9):
        pytest.skip("needs PyTorch on a GPU with fp8")
    x, w = (
        torch.from_numpy(bits_of(data.tensor(case, role))[:, :, 0])
        .cuda()
        .view(getattr(torch, FORMATS[case.dtype].numpy))
        for role in case.factors
    )
    one = torch.ones((), device="cuda")
    return (
        torch._scaled_mm(x, w.T, one, one, out_dtype=torch.float32, use_fast_accum=fast)
        .cpu()
        .numpy()[..., None]
    )


@pytest.mark.parametrize("kind", ["ints", "wide", "uniform", "normal", "normal density=0.1", "const:0.23"])
@pytest.mark.parametrize("channels", [32, 256, 8192])
def test_real_fp8_tensor_cores_stay_within_the_bound(kind, channels):
    case = Case.parse(f"fwd x=128x{channels}x1 w=64x{channels}x1 dtype=e4m3 out=f32 data={kind}")
    for fast in (False, True):
        evidence = Expectation(case).compare(
            on_tensor_cores(case, fast), limits(case, Traits(reduced_sums=fast))
        )
        assert not judge(Observation(evidence))[0].fails, (fast, evidence)


@pytest.mark.parametrize("layout", ["nchw", "nhwc"])
def test_one_wrong_element_past_32_bits_is_found_in_a_giant(layout):
    case = Case.parse(f"fwd x=3x1x27000x27000 w=2x1x1x1 dtype=i8 layout={layout}")
    spot = (2, 1, 26999, 26990)
    assert np.ravel_multi_index(spot, case.y) > 2**32

    def act(buffers):
        import cupy

        x, y = buffers.array(Role.X), buffers.array(Role.Y)
        for image, channel in np.ndindex(case.y[:2]):
            cupy.multiply(x[image, 0], data.tensor(case, Role.W).flat[channel], out=y[image, channel])
        y[spot] += 1

    (seen,) = observe(make_lane(2**33), case, act)
    assert (seen.evidence.wrong, seen.evidence.touched) == (1, case.placements[Role.Y].size)
    assert (seen.evidence.first.index, seen.evidence.first.expected) == (spot, expected_at(case, spot))
    assert not seen.strays and not seen.changed
