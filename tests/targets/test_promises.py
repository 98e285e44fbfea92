"""What kind of fault a failing run is, by its library's documents."""

import subprocess
import sys
from pathlib import Path

import pytest

from convfuzz import Case
from convfuzz.corpus.store import Corpus
from convfuzz.records.plan import Plan, Traits
from convfuzz.records.run import Run, Verdict
from convfuzz.targets.cudnn.promises import common_limit_passed
from convfuzz.targets.registry import kind_of

COMPILED, PRECOMPILED = Plan("engine72/default", Traits(compiled=True, tf32=True)), Plan("engine0/default")
RELEASED = Path(__file__).parents[1] / "release" / "shipped"
CUDNN = kind_of("cudnn").promises


def standing(target, keys, plan, verdict="wrong"):
    case = Case.parse(f"fwd x=1x4x10 w=2x4x1 {keys}")
    return kind_of(target).promises.standing(Run(case, plan, Verdict(verdict)))


@pytest.mark.parametrize(
    ("finding", "kind"),
    [
        ("caae0beefc7f", "withdrawn"),
        ("124cbe4af190", "missing-refusal"),
        ("1d21d04fa97e", "missing-refusal"),
        ("1afba9ad3495", "missing-note"),
        ("ed5aad2f499a", "missing-note"),
        ("50ce4ecda7d2", "defect"),
        ("6475dd71f603", "defect"),
        ("356bc39da66a", "defect"),
    ],
)
def test_a_finding_that_the_first_release_stored_gets_its_kind(finding, kind):
    (stored, *_) = (each for each in Corpus.open(str(RELEASED)).findings() if each.id == finding)
    assert kind_of(stored.environment.target).promises.standing(stored.run).kind == kind


@pytest.mark.parametrize(
    "keys",
    ["layout=nchw", "layout=chwn", "layout=nhwc ygap=1", "layout=nhwc beta=1", "alpha=2 xgap=1 fuse=bias"],
)
def test_past_a_limit_of_the_engines_that_compile_only_a_refusal_is_owed(keys):
    kind, promise = standing("cudnn", keys, COMPILED)
    assert kind == "missing-refusal" and "developer guide" in str(promise)
    assert standing("cudnn", keys, PRECOMPILED).kind == "defect"
    inside = CUDNN.within_limits(Case.parse(f"fwd x=1x4x10 w=2x4x1 stride=9 {keys}"), COMPILED)
    assert inside.stride == (9,) and not CUDNN.limits_passed(inside, COMPILED)


@pytest.mark.parametrize(
    ("keys", "kind"),
    [
        ("fwd w=4x4x1 dtype=i8 offset=1,0,0", "defect"),
        ("fwd w=4x2x1 groups=2 offset=1,0,0", "defect"),
        ("fwd w=4x4x1 dtype=e4m3 offset=1,0,0", "missing-refusal"),
        ("fwd w=4x4x1 dtype=e5m2 offset=0,8,0", "missing-refusal"),
        ("fwd w=4x4x1 dtype=e4m3 offset=16,16,1 stride=2", "defect"),
        ("wgrad w=4x4x1 dtype=f16 offset=1,0,0", "missing-refusal"),
        ("wgrad w=4x4x1 dtype=f16 offset=2,1,2", "defect"),
        ("wgrad x=1x16x10 w=16x8x1 groups=2 dtype=f16 offset=2,0,0", "missing-refusal"),
        ("wgrad x=1x16x10 w=16x8x1 groups=2 dtype=f16 offset=8,1,8 stride=2", "defect"),
        ("dgrad w=4x4x1 dtype=i8 offset=0,0,4", "missing-refusal"),
        ("dgrad w=4x4x1 stride=2", "defect"),
        ("dgrad w=8x2x1 groups=2", "defect"),
        ("dgrad w=8x2x1 groups=2 stride=2", "missing-refusal"),
        ("dgrad w=4x4x1 dtype=e4m3 stride=2", "missing-refusal"),
        ("fwd w=4x4x1 xgap=0,0,1 ygap=0,0,3 offset=1,0,0", "defect"),
        ("fwd w=4x4x1 xgap=0,1,0", "missing-refusal"),
        ("wgrad w=4x4x1 ygap=0,0,1", "defect"),
        ("wgrad w=4x4x1 ygap=0,0,1 offset=1,0,0", "missing-refusal"),
        ("dgrad w=4x4x1 xgap=0,0,1 stride=2", "missing-refusal"),
    ],
)
def test_a_result_is_owed_if_any_of_the_three_support_surfaces_takes_the_case(keys, kind):
    case = Case.parse(f"{keys} layout=nhwc" + " x=1x4x10" * (" x=" not in keys))
    assert CUDNN.standing(Run(case, COMPILED, Verdict.WRONG)).kind == kind
    assert not CUDNN.limits_passed(CUDNN.within_limits(case, COMPILED), COMPILED)


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("wgrad x=1x8x10 w=8x4x1", "defect"),
        ("wgrad x=1x4x10 w=8x2x1", "missing-refusal"),
        ("wgrad x=1x8x10 w=4x4x1", "missing-refusal"),
        ("dgrad x=1x2x10 w=8x1x1", "defect"),
        ("fwd x=1x32x10 w=2x16x1 dtype=e4m3", "defect"),
        ("fwd x=1x16x10 w=4x8x1 dtype=e4m3", "missing-refusal"),
        ("fwd x=1x2x10 w=2x1x1 dtype=f16", "defect"),
    ],
)
def test_alignment_holds_for_each_group_of_an_input(line, kind):
    case = Case.parse(f"{line} groups=2 layout=nhwc")
    assert CUDNN.standing(Run(case, COMPILED, Verdict.WRONG)).kind == kind
    assert CUDNN.standing(Run(case, PRECOMPILED, Verdict.WRONG)).kind == "defect"


@pytest.mark.parametrize(
    ("line", "kind"),
    [
        ("fwd x=2x1x32768x32768 w=1x1x1x1", "defect"),
        ("fwd x=2x1x32768x32769 w=1x1x1x1 stride=2", "missing-refusal"),
        ("dgrad x=1x1x32768x32768 w=3x1x1x1 dtype=f16", "missing-refusal"),
        ("fwd x=2x1x32768x32768 w=1x1x1x1 xgap=0,0,0,1", "missing-refusal"),
        ("fwd x=1x5792x1x2x2 w=92692x5792x1x2x2", "defect"),
    ],
)
def test_only_the_legacy_api_limits_the_size_of_x_and_y(line, kind):
    runs = (Run(Case.parse(line), plan, Verdict.WRONG) for plan in (Plan("algo1/default"), PRECOMPILED))
    assert [CUDNN.standing(run).kind for run in runs] == [kind, "defect"]


def test_a_limit_that_depends_on_the_gpu_keeps_no_case_from_being_run():
    misaligned = Case.parse("fwd x=1x16x3 w=1x16x2 dtype=e4m3 layout=nhwc offset=1,0,0")
    assert CUDNN.limits_passed(misaligned, COMPILED) and not common_limit_passed(misaligned, COMPILED)
    assert "only NHWC" in common_limit_passed(misaligned.replace(layout="nchw"), COMPILED).words


def test_those_limits_do_not_excuse_the_depthwise_engines_that_compile():
    depthwise = Plan("engine6/default", Traits(compiled=True))
    assert standing("cudnn", "layout=nchw", depthwise, "out-of-bounds").kind == "defect"


def test_an_i32_result_is_owed_only_by_the_engines_that_compile():
    keys = "dtype=i8 out=i32 layout=nhwc"
    assert [standing("cudnn", keys, plan).kind for plan in (PRECOMPILED, COMPILED)] == [
        "missing-refusal",
        "defect",
    ]


@pytest.mark.parametrize("keys", ["stride=9", "fuse=bias beta=1", "offset=1", "dtype=f16 compute=f16"])
def test_inside_those_limits_a_wrong_result_is_a_defect(keys):
    assert standing("cudnn", f"layout=nhwc {keys}", COMPILED).kind == "defect"


@pytest.mark.parametrize("target", ["cudnn", "onednn", "torch"])
def test_an_infinity_is_owed_only_by_a_plan_that_promises_it(target):
    assert standing(target, "data=const:inf", PRECOMPILED).kind == "withdrawn"
    assert standing(target, "data=const:inf", PRECOMPILED.with_traits(keeps_nan=True)).kind == "defect"
    assert standing(target, "data=const:inf", PRECOMPILED, "crash").kind == "defect"
    assert standing(target, "data=const:1e30", PRECOMPILED).kind == "defect"


def test_onednn_owes_the_same_bits_only_when_asked_and_its_sums_always():
    assert standing("onednn", "", Plan("jit:avx2"), "nondeterministic").kind == "withdrawn"
    assert standing("onednn", "", Plan("jit:avx2/deterministic,plain"), "nondeterministic").kind == "defect"
    assert standing("onednn", "", Plan("jit:avx2"), "imprecise").kind == "defect"


@pytest.mark.parametrize("verdict", ["wrong", "imprecise", "nondeterministic"])
def test_a_function_owes_everything(verdict):
    assert standing("function:mine", "data=const:inf", Plan("function"), verdict).kind == "defect"
    assert not kind_of("function:mine").is_library


def test_reading_promises_loads_no_library():
    code = (
        "import sys; from convfuzz.targets import loaded, registry; [k.promises for k in registry.KINDS];"
        "print(*loaded.loaded_files('libcudnn', 'libdnnl', 'libtorch'), *{'cupy', 'torch'} & {*sys.modules})"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stdout == b"\n"
