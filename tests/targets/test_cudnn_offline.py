"""The cuDNN binding against real builds, without a GPU. Nothing is launched.

CONVFUZZ_TEST_CUDNN_BUILDS lists folders as PATH does, each from `pip install --target DIR nvidia-cudnn-cu13`.
"""

import contextlib
import dataclasses
import enum
import itertools
import multiprocessing
import os
import re
import shutil
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest
from targets import cudnn_offline

from convfuzz import Case
from convfuzz.errors import UserError
from convfuzz.records.plan import Plan
from convfuzz.targets.base import EVERY_ENGINE, OFFERED, Scope, Unsupported
from convfuzz.targets.cudnn import constants
from convfuzz.targets.cudnn.promises import PROMISES
from convfuzz.targets.cudnn.target import CudnnTarget

BUILDS = [folder for folder in os.environ.get("CONVFUZZ_TEST_CUDNN_BUILDS", "").split(os.pathsep) if folder]
pytestmark = pytest.mark.skipif(not BUILDS, reason="needs cuDNN's wheels in CONVFUZZ_TEST_CUDNN_BUILDS")

SIZES = "x=2x32x16x12 w=64x32x3x3"
HALF = f"fwd {SIZES} dtype=f16 layout=nhwc"


class Build:
    def __init__(self, folder, process):
        self.folder, self._process = folder, process
        headers = Path(folder, "nvidia/cudnn/include").glob("cudnn_*_v9.h")
        code = re.sub(r"/\*.*?\*/", "", "".join(file.read_text() for file in headers), flags=re.DOTALL)
        self.members = re.findall(r"(CUDNN_\w+)( CUDNN_DEPRECATED_ENUM)?\s*=\s*(\d+)", code)
        self.values = {name: int(value) for name, _, value in self.members}

    def ask(self, function, *arguments):
        return self._process.submit(function, self.folder, *arguments).result()

    def plans(self, line, scope=EVERY_ENGINE, architecture=900):
        return self.ask(cudnn_offline.listed, line, scope, architecture)

    def built(self, line):
        return [plan for plan in self.plans(line) if plan.built]

    def engines(self, line):
        return {plan.engine for plan in self.built(line)}

    def graph(self, line):
        """The operations as cuDNN has understood them, each with its tensors in place of their names."""
        graph = self.built(line)[0].built["operationGraph"]
        tensors = {tensor["name"]: tensor for tensor in graph["tensors"]}
        return [
            {key: tensors[value] if key.isupper() else value for key, value in node.items()}
            for node in graph["nodes"]
        ]


@pytest.fixture(scope="module", params=BUILDS or [""], ids=lambda folder: Path(folder).name)
def build(request):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        yield Build(request.param, process)


HEADER_NAMES = {
    "Status": "CUDNN_STATUS_{}",
    "DataType": "CUDNN_DATA_{}",
    "MathType": "CUDNN_{}",
    "TensorFormat": "CUDNN_TENSOR_{}",
    "ConvolutionMode": "CUDNN_{}",
    "ActivationMode": "CUDNN_ACTIVATION_{}",
    "PointwiseMode": "CUDNN_POINTWISE_{}",
    "HeurMode": "CUDNN_HEUR_MODE_{}",
    "NumericalNote": "CUDNN_NUMERICAL_NOTE_{}",
    "BehaviorNote": "CUDNN_BEHAVIOR_NOTE_{}",
    "Type": "CUDNN_TYPE_{}",
    "ReorderType": "CUDNN_{}",
    "TensorReordering": "CUDNN_TENSOR_REORDERING_{}",
    "Descriptor": "CUDNN_BACKEND_{}_DESCRIPTOR",
    "Attr": "CUDNN_ATTR_{}",
}


def test_every_constant_has_the_value_in_the_headers(build):
    kinds = [kind for kind in enum.IntEnum.__subclasses__() if kind.__module__ == constants.__name__]
    ours = {
        HEADER_NAMES[kind.__name__].format(name): int(member)
        for kind in kinds
        for name, member in kind.__members__.items()
    }
    assert len(kinds) == len(HEADER_NAMES)
    assert ours == {name: build.values.get(name) for name in ours}


def test_the_deprecated_knobs_are_those_that_the_headers_mark(build):
    marked = {int(value) for name, mark, value in build.members if mark and "_KNOB_TYPE_" in name}
    assert marked == constants.DEPRECATED_KNOBS


def test_every_part_is_loaded_before_cudnn_can_look_for_it_elsewhere(build):
    build.plans(f"{HALF} fuse=bias alpha=2")
    assert build.ask(cudnn_offline.loaded_late) == set()


FLOAT, INT8 = {"dataType": "CUDNN_DATA_FLOAT"}, {"dataType": "CUDNN_DATA_INT8"}
# What cuDNN must have understood of a line's convolution.
UNDERSTOOD = {
    f"fwd {SIZES}": {
        "operation": "CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR",
        "mode": "CUDNN_CROSS_CORRELATION",
        "mathPrec": "CUDNN_DATA_FLOAT",
        "alpha": 1,
        "beta": 0,
        "X": {"dim": [2, 32, 16, 12], "stride": [6144, 192, 12, 1], "ptrAlignment": 16, **FLOAT},
        "W": {"dim": [64, 32, 3, 3], "stride": [288, 9, 3, 1], **FLOAT},
        "Y": {"dim": [2, 64, 14, 10], "stride": [8960, 140, 10, 1], **FLOAT},
    },
    f"dgrad {SIZES} alpha=2 beta=3": {
        "operation": "CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR",
        "alpha": 2,
        "beta": 3,
    },
    f"wgrad {SIZES} alpha=2 beta=3": {
        "operation": "CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR",
        "alpha": 2,
        "beta": 3,
    },
    f"fwd {SIZES} alpha=0.5 beta=-3": {"alpha": 0.5, "beta": -3},
    f"fwd {SIZES} dtype=f64 alpha=0.1": {"alpha": 0.1, "mathPrec": "CUDNN_DATA_DOUBLE"},
    f"fwd {SIZES} dtype=bf16": {"X": {"dataType": "CUDNN_DATA_BFLOAT16"}, "mathPrec": "CUDNN_DATA_FLOAT"},
    f"fwd {SIZES} dtype=i8": {"X": INT8, "W": INT8, "Y": INT8, "mathPrec": "CUDNN_DATA_INT32"},
    f"fwd {SIZES} dtype=i8 out=i32 plan=engine0": {"X": INT8, "Y": {"dataType": "CUDNN_DATA_INT32"}},
    f"fwd {SIZES} dtype=u8 out=f32": {"X": {"dataType": "CUDNN_DATA_UINT8"}, "W": INT8, "Y": FLOAT},
    f"{HALF} compute=f16": {"Y": {"dataType": "CUDNN_DATA_HALF"}, "mathPrec": "CUDNN_DATA_HALF"},
    f"fwd {SIZES} stride=2,3 dilation=3,1 pad=1,2": {"stride": [2, 3], "dilation": [3, 1], "pad": [1, 2]},
    f"fwd {SIZES} pad=1:2,0:3": {"pad_lower": [1, 0], "pad_upper": [2, 3]},
    f"fwd {SIZES} mode=conv": {"mode": "CUDNN_CONVOLUTION"},
    "fwd x=2x32x16x12 w=64x8x3x3 groups=4": {"W": {"dim": [64, 8, 3, 3]}},
    HALF: {"X": {"stride": [6144, 1, 384, 32]}, "W": {"stride": [288, 1, 96, 32]}},
    f"fwd {SIZES} layout=chwn": {"X": {"stride": [1, 384, 24, 2]}, "W": {"stride": [288, 9, 3, 1]}},
    f"fwd {SIZES} xgap=0,0,0,4": {"X": {"stride": [8192, 256, 16, 1]}, "Y": {"stride": [8960, 140, 10, 1]}},
    f"fwd {SIZES} ygap=0,1,0,0": {"X": {"stride": [6144, 192, 12, 1]}, "Y": {"stride": [9100, 140, 10, 1]}},
    f"{HALF} offset=1,6,4": {"X": {"ptrAlignment": 2}, "W": {"ptrAlignment": 4}, "Y": {"ptrAlignment": 8}},
    "fwd x=2x32x16 w=64x32x3 stride=2": {"X": {"dim": [2, 32, 1, 16]}, "stride": [1, 2]},
    "fwd x=2x8x4x5x6 w=8x8x1x2x3 stride=1,2,3": {"Y": {"dim": [2, 8, 4, 2, 2]}, "stride": [1, 2, 3]},
}


def part(whole, like):
    return {key: part(whole[key], like[key]) for key in like} if isinstance(like, dict) else whole


@pytest.mark.parametrize("line", UNDERSTOOD)
def test_a_key_arrives_in_the_plan_that_cudnn_builds(build, line):
    [convolution] = build.graph(line)
    assert part(convolution, UNDERSTOOD[line]) == UNDERSTOOD[line]


def test_a_fused_case_adds_the_old_result_then_the_bias_and_ends_in_relu(build):
    convolution, old, bias, relu = build.graph(f"{HALF} fuse=bias-relu beta=3")
    assert (convolution["beta"], old["alpha2"], old["B"]["dim"]) == (0, 3, [2, 64, 14, 10])
    assert (bias["pointwiseMode"], bias["B"]["dim"]) == ("CUDNN_POINTWISE_ADD", [1, 64, 1, 1])
    assert (relu["pointwiseMode"], relu["Y"]["isVirtual"]) == ("CUDNN_POINTWISE_RELU_FWD", False)
    assert len(build.graph(f"{HALF} fuse=bias")) == 2


def test_no_key_of_the_case_is_left_untested():
    cases = [Case.parse(line) for line in (*UNDERSTOOD, f"{HALF} fuse=bias", f"{HALF} plan=engine0")]
    keys = {field.name for field in dataclasses.fields(Case)}
    # cuDNN is never told these: they choose the data, the plans that may run, or a CPU's threads.
    untold = {"data", "density", "seed", "tf32", "threads"}
    # A case that sets one of these is refused.
    refused = {"xscale", "wscale", "yscale", "xzero", "wzero", "yzero", "wtype", "btype"}
    assert {key for key in keys if len({getattr(case, key) for case in cases}) == 1} <= untold | refused
    for setting in (
        "xscale=2",
        "wscale=2",
        "yscale=2",
        "xzero=1",
        "wzero=1",
        "yzero=1",
        "wtype=u8",
        "btype=i32",
    ):
        with pytest.raises(Unsupported):
            CudnnTarget(None).require_taken(Case.parse(f"fwd x=1x1x1 w=1x1x1 dtype=i8 fuse=bias {setting}"))


@pytest.mark.parametrize("op", ["fwd", "dgrad", "wgrad"])
@pytest.mark.parametrize("dtype", ["f16", "bf16", "f32"])
def test_a_usual_case_reaches_offered_unlisted_and_compiled_engines(build, op, dtype):
    plans = build.plans(f"{op} {SIZES} dtype={dtype} layout=nhwc")
    assert min((plan for plan in plans if plan.rank is not None), key=lambda plan: plan.rank).built
    assert any(plan.built and plan.traits.tf32 for plan in plans)
    assert any(plan.built and plan.rank is None for plan in plans)
    assert any(plan.traits.compiled for plan in plans)


@pytest.mark.parametrize(
    "key",
    ["compute=f16", "mode=conv", "pad=0:1", "dilation=2", "offset=1,0,0", "offset=0,1,0", "offset=0,0,1"],
)
def test_a_key_that_some_engines_lack_keeps_those_out_and_reaches_others(build, key):
    assert {"engine0"} < build.engines(f"{HALF} {key}") < build.engines(HALF)


@pytest.mark.parametrize("key", ["stride=2", "alpha=2", "beta=2", "offset=8", "xgap=1", "ygap=1"])
def test_a_key_that_tensor_cores_take_reaches_them(build, key):
    assert any(plan.traits.tf32 for plan in build.built(f"{HALF} {key}"))


@pytest.mark.parametrize(
    "line",
    [f"fwd {SIZES} dtype=i8 layout=nhwc", "fwd x=2x32x16x12 w=32x1x3x3 groups=32 dtype=f16 layout=nhwc"],
)
def test_int8_and_depthwise_reach_engines_of_their_own(build, line):
    assert build.engines(line) - build.engines(HALF)


@pytest.mark.parametrize("keys", ["fuse=bias", "fuse=bias-relu", "fuse=bias beta=2", "fuse=bias dtype=f64"])
def test_a_fused_case_reaches_precompiled_engines_under_their_own_names(build, keys):
    engines = build.engines(f"fwd {SIZES} {keys}")
    assert len(engines) > 1 and all(engine.startswith("fused") for engine in engines)


NEED_FITTING = [
    "alpha=2",
    "alpha=2 beta=3",
    "compute=f16",
    "compute=f16 alpha=2",
    "dtype=i8",
    "dtype=i8 alpha=2",
]


def fused(keys):
    return f"fwd {SIZES} layout=nhwc fuse=bias-relu {keys}" + ("" if "dtype" in keys else " dtype=f16")


@pytest.mark.parametrize("keys", NEED_FITTING)
def test_scaled_true_half_and_int8_fused_cases_reach_both_sets_of_engines(build, keys):
    plans = build.plans(fused(keys))
    offered = {plan.engine for plan in plans if plan.built and plan.rank is not None}
    assert len(offered) > 1 and all(engine.startswith("biasact") for engine in offered)
    compiled = {plan.engine for plan in plans if plan.traits.compiled}
    assert compiled and all(engine.startswith("generic") for engine in compiled)
    for plan in (plans[0], plans[-1]):
        assert plan in build.plans(f"{fused(keys)} plan={plan.name}")


@pytest.mark.parametrize("beta", [0, 3])
def test_a_fitted_graph_applies_alpha_once_and_beta_once(build, beta):
    convolution, old, bias, _ = build.graph(fused(f"alpha=2 beta={beta}"))
    assert (convolution["alpha"], convolution["beta"], old["alpha1"], old["alpha2"]) == (1, 0, 2, beta)
    assert (bias["alpha1"], bias["alpha2"]) == (1, 1)


def test_a_listed_name_means_one_set_of_engines_whatever_the_case(build):
    sizes = {}
    others = [
        "",
        "beta=2",
        "dtype=f64",
        "dtype=f64 alpha=2",
        "dtype=bf16",
        "alpha=1.000000001",
        "compute=f64",
    ]
    for keys in (*NEED_FITTING, *others, "dtype=f32 compute=f16", "dtype=bf16 compute=bf16"):
        for plan in build.plans(fused(keys)):
            sizes.setdefault(plan.engine.rstrip("0123456789"), set()).add(plan.engines_in_set)
    assert len(sizes["fused"]) == len(sizes["generic"]) == 1
    assert sizes["biasact"] == sizes["fused"] != sizes["generic"]


@pytest.mark.parametrize("keys", ["alpha=2", "compute=f16", "dtype=i8"])
def test_a_stored_fused_name_on_such_a_case_still_means_the_generic_engine(build, keys):
    [stored] = build.plans(f"{fused(keys)} plan=fused7/default")
    [generic] = build.plans(f"{fused(keys)} plan=generic7/default")
    assert stored == generic._replace(name="fused7/default") and stored.traits.compiled


def test_a_case_that_shrinks_to_a_usual_one_keeps_its_engine_or_loses_it(build):
    [usual], [fitted] = (build.plans(fused(f"plan={name}11/default")) for name in ("fused", "biasact"))
    assert usual.built and usual.built == fitted.built
    assert not any(plan.name.startswith("generic") for plan in build.plans(fused("plan=generic7/default")))


TYPES = ["f16 out=f32", "bf16 out=f32", "e4m3", "e5m2 out=bf16", "e4m3 out=f32"] + [
    f"{dtype} out={out}" for dtype in ("i8", "u8") for out in ("i8", "u8", "i32", "f32", "f16", "bf16")
]


def test_a_name_means_one_set_of_engines_in_every_type_pass_and_variant(build):
    sizes = {}
    for op, keys, types in itertools.product(("fwd", "dgrad"), ("", "fuse=bias"), ["f16", *TYPES]):
        line = f"{op} {SIZES} layout=nhwc dtype={types} {keys}"
        try:
            plans = build.plans(line)
        except Unsupported:
            plans = []
        assert plans or types.startswith("u8"), line
        for plan in plans:
            name = re.match("[a-z]+", plan.name)[0].replace("biasact", "fused")
            sizes.setdefault((name, op) if name == "engine" else name, set()).add(plan.engines_in_set)
    assert [len(each) for each in sizes.values()] == [1] * 4
    assert len(set.union(*sizes.values())) == 4


@pytest.mark.parametrize("keys", ["dtype=e4m3", "dtype=f16 out=f32"])
@pytest.mark.parametrize("outside", ["layout=nchw", "layout=nhwc alpha=2", "layout=nhwc xgap=1"])
def test_the_new_types_stay_within_the_support_tables(build, keys, outside):
    assert build.plans(f"fwd {SIZES} {keys} layout=nhwc")
    with contextlib.suppress(Unsupported):
        assert not [plan for plan in build.plans(f"fwd {SIZES} {keys} {outside}") if plan.traits.compiled]


@pytest.mark.parametrize("keys", ["fuse=bias", "fuse=bias alpha=2"])
def test_the_limits_of_the_fusion_engines_reach_each_of_them(build, keys):
    compiled = [plan for plan in build.plans(f"fwd {SIZES} {keys}") if plan.traits.compiled]
    case = Case.parse(f"fwd {SIZES}")
    assert compiled and all(PROMISES.limits_passed(case, Plan(each.name, each.traits)) for each in compiled)


def test_an_i32_result_goes_only_to_the_engines_that_document_it(build):
    """Engine 0 takes it too, and multiplies each sum by the bits of alpha."""
    plans = build.plans(f"fwd {SIZES} dtype=i8 out=i32 layout=nhwc")
    assert plans and all(plan.traits.compiled for plan in plans)


def test_only_a_plan_that_asks_for_fast_fp8_sums_may_have_them(build):
    plans = build.plans(f"fwd {SIZES} dtype=e4m3 layout=nhwc")
    assert {(":fast" in plan.name, plan.traits.reduced_sums) for plan in plans} == {
        (True, True),
        (False, False),
    }


@pytest.mark.parametrize("keys", ["", "fuse=bias-relu alpha=2"])
def test_vectors_reach_the_int8_engines_that_nothing_else_does(build, keys):
    """Ampere has tensor-core engines for vectors of 32. Hopper has only engine 0 for them."""
    line = f"fwd x=2x64x16x12 w=64x64x3x3 dtype=i8 {keys}"
    plans = [plan for plan in build.plans(line, OFFERED, 800) if plan.built]
    engines = {}
    for plan in plans:
        number, _, variant = plan.engine.partition(":")
        engines.setdefault(variant, set()).add(number)
    assert all(engines[variant] - engines[""] for variant in ("int8x4", "int8x32", "int8x32-reordered"))
    assert build.plans(f"{line} plan={plans[-1].name}", OFFERED, 800) == [plans[-1]]


def test_a_part_of_another_build_is_noticed_whenever_it_is_loaded(tmp_path):
    part = Path(BUILDS[0], "nvidia/cudnn/lib/libcudnn.so.9")
    stranger = shutil.copy(part, tmp_path / "libcudnn_engines_tensor_ir.so.9")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        error = process.submit(cudnn_offline.after_loading, BUILDS[0], str(stranger)).exception()
    assert isinstance(error, UserError) and f"another build's {stranger}" in str(error)


def test_a_jit_build_lists_its_engines_unasked_and_borrows_none(tmp_path, monkeypatch):
    """The JIT wheel is these three files of the full one."""
    full, jit = Path(BUILDS[0], "nvidia/cudnn/lib"), tmp_path / "nvidia/cudnn_jit/lib"
    jit.mkdir(parents=True)
    for part in ("", "_graph", "_engines_runtime_compiled"):
        shutil.copy(full / f"libcudnn{part}.so.9", jit)
    # A newer build loads the Tensor IR engines wherever it finds them, and is then refused as a mixture.
    (others := tmp_path / "others").mkdir()
    for part in full.glob("libcudnn*"):
        if "tensor_ir" not in part.name:
            (others / part.name).symlink_to(part)
    monkeypatch.setenv("LD_LIBRARY_PATH", f"{others}:{Path(BUILDS[0], 'nvidia/cu13/lib')}")
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        build = Build(str(tmp_path), process)
        plans = build.plans(HALF, Scope(unlisted=True))
        assert plans and all(plan.traits.compiled and plan.name.startswith("generic") for plan in plans)
        with pytest.raises(Unsupported, match="only NHWC"):
            build.plans(f"fwd {SIZES}", Scope(unlisted=True))
        assert build.ask(cudnn_offline.loaded_late) == set()
        assert process.submit(os.getenv, "CUDNN_LIB_CONFIG").result() == "JIT"


@pytest.mark.parametrize("keys", ["", "fuse=bias alpha=2"])
def test_an_engine_that_is_asked_for_too_adds_one_plan_and_no_other(build, keys):
    line = f"{HALF} {keys}"
    offered = build.plans(line, OFFERED)
    others = {plan.engine for plan in build.plans(line)} - {plan.engine for plan in offered}
    assert len(others) > 2
    for engine in others:
        plans = build.plans(line, Scope(also=frozenset([engine, "algo1", "engine999"])))
        assert [plan.engine for plan in plans if plan not in offered] == [engine]
        assert len(plans) == len(offered) + 1


def test_an_engine_that_is_asked_for_too_gets_more_sampled_settings(build):
    def sampled(*also):
        plans = build.plans(HALF, Scope(knobs=60, also=frozenset(also)))
        return Counter(plan.engine for plan in plans if plan.rank is None)

    [(engine, usual)] = sampled().most_common(1)
    assert sampled(engine)[engine] > usual


def test_notes_become_traits(build):
    traits = {plan.name: plan.traits for plan in build.built(f"wgrad {SIZES}")}
    assert not any(
        plan.traits.tf32 for plan in build.built(f"fwd {SIZES} dtype=f64") if plan.engine == "engine0"
    )
    for trait in ("tf32", "down_converts", "nondeterministic", "keeps_nan"):
        assert {getattr(each, trait) for each in traits.values()} == {False, True}, trait


def test_a_name_states_the_engine_and_knobs_that_are_built_and_finds_them_again(build):
    offered = build.plans(HALF, OFFERED)
    assert len(offered) > 5 and not any(plan.rank is None or plan.traits.compiled for plan in offered)
    sampled = [plan for plan in build.plans(HALF, Scope(knobs=60)) if plan.rank is None and plan.built]
    assert len(sampled) > 5
    for plan in (*offered, *sampled):
        engine = plan.built["engine"]
        knobs = {build.values[name]: value for name, value in engine.get("knobChoices", {}).items()}
        stated = {int(knob): int(value) for knob, value in re.findall(r"k(\d+)=(-?\d+)", plan.name)}
        assert plan.engine == f"engine{engine['engineId']}" and stated.items() <= knobs.items()
        assert plan in build.plans(f"{HALF} plan={plan.name}", OFFERED)
