"""The graphs that are fitted, vectorized or in the newer types compute their cases."""

import numpy as np
import pytest

from convfuzz import Case
from convfuzz.corpus import catalog
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.matching import Known
from convfuzz.targets.base import EVERY_ENGINE, FIRST_CHOICES, OFFERED, Scope
from convfuzz.targets.cudnn.staging import vector_views
from convfuzz.targets.registry import resolve


@pytest.fixture(scope="module")
def cudnn():
    with Sandbox(resolve("cudnn")) as sandbox:
        yield sandbox


@pytest.mark.gpu
@pytest.mark.parametrize(
    "keys",
    [
        "dtype=f16 alpha=2 fuse=bias",
        "alpha=-0.5 fuse=bias",
        "alpha=-0.5 beta=3 fuse=bias-relu",
        "dtype=f16 compute=f16 fuse=bias-relu",
        "dtype=i8 fuse=bias-relu",
        "dtype=i8 alpha=2 beta=1 fuse=bias",
    ],
)
def test_a_fitted_graph_passes_on_precompiled_engines(cudnn, keys):
    case = Case.parse(f"fwd x=2x32x16x12 w=64x32x3x3 layout=nhwc {keys}")
    runs = [run for run in cudnn.run(case, Scope(unlisted=True)) if run.plan.startswith("biasact")]
    # This fault's engines are off by half a TF32 step on the usual graph too.
    rounding = [Known(each) for each in catalog.shipped_faults().fault_of["6910c973ee7c"].findings]
    for run in (run for run in runs if run.verdict.fails):
        assert any(known.has_engine(run.engine) for known in rounding), run
    assert len({run.plan.engine for run in runs if run.verdict == "pass"}) > 1


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("keys", "variants"),
    [
        ("dtype=i8 layout=nhwc", "int8x4 int8x32 int8x32-reordered"),
        ("dtype=i8 fuse=bias-relu alpha=2 beta=1 xgap=1 ygap=1", "int8x4 int8x32 int8x32-reordered"),
        ("dtype=u8 out=f32 fuse=bias alpha=2", "int8x4"),
    ],
)
def test_vectorized_plans_pass(cudnn, keys, variants):
    runs = cudnn.run(Case.parse(f"fwd x=2x64x9x7 w=32x64x3x3 {keys}"), Scope(unlisted=True))
    assert [(run.plan, run.detail) for run in runs if run.verdict.fails and ":" in run.plan] == []
    passed = {run.plan.engine.partition(":")[2] for run in runs if run.verdict == "pass"}
    assert passed - {""} == set(variants.split())


@pytest.mark.gpu
@pytest.mark.parametrize(
    "line",
    [
        "fwd dtype=e4m3 out=f32",
        "fwd dtype=f16 out=f32",
        "fwd dtype=i8 out=i32",
        "dgrad dtype=bf16 fuse=bias",
        "wgrad dtype=e5m2 out=bf16",
    ],
)
def test_the_newer_types_run_and_pass(cudnn, line):
    case = Case.parse(f"{line} x=2x32x8x8 w=32x32x3x3 pad=1 layout=nhwc")
    verdicts = {run.verdict for run in cudnn.run(case, Scope(compiled=True))}
    assert verdicts == {"pass"}


@pytest.mark.gpu
@pytest.mark.parametrize(
    "line",
    [
        "dgrad x=1x8x35x55 w=8x1x3x3 pad=0,2 groups=8 dtype=bf16",
        "fwd x=8x31x31x61 w=31x1x1x1 groups=31 dtype=bf16 layout=nhwc",
        "fwd x=33x96x3x16 w=8x96x3x3 pad=0:4,0 dtype=i8 out=f32",
        "fwd x=2x256x14x18 w=256x256x1x1 dtype=e4m3 layout=nhwc",
    ],
)
def test_a_first_choice_runs_though_it_compiles(cudnn, line):
    def compiled_ranks(scope):
        return {run.rank for run in cudnn.run(Case.parse(line), scope) if run.plan.traits.compiled}

    assert compiled_ranks(FIRST_CHOICES) == {0}
    assert 0 in compiled_ranks(OFFERED) & compiled_ranks(EVERY_ENGINE)
    assert not compiled_ranks(Scope())


def test_vectors_hold_neighbouring_channels_whatever_the_strides():
    placement = Case.parse("fwd x=2x8x3x5 w=1x8x1x1 dtype=i8 layout=nhwc xgap=1").placements["x"]
    memory = np.random.default_rng(0).integers(256, size=placement.span_bytes, dtype="u1")
    shape, given, packed = vector_views(placement, 4)
    staged = np.empty(placement.size, "u1")
    np.ndarray(shape, "u1", staged, 0, packed)[...] = np.ndarray(shape, "u1", memory, 0, given)
    x = np.ndarray(placement.shape, "u1", memory, 0, placement.strides)
    assert np.array_equal(staged, x.reshape(2, 2, 4, 3, 5).transpose(0, 1, 3, 4, 2).ravel())
