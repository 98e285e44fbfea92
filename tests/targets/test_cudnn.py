from random import Random

import pytest
from driving import case_file, sandbox_for

from convfuzz import Case
from convfuzz.oracle.explain import explain
from convfuzz.records.plan import Traits
from convfuzz.runner.messages import Job
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.base import Scope
from convfuzz.targets.cudnn import knobs
from convfuzz.targets.kernel_names import main_kernel
from convfuzz.targets.registry import resolve
from convfuzz.triage.siblings import kernels_and_twins


def test_a_plan_name_reads_back():
    assert knobs.parse_name(knobs.plan_with("engine76", {13: 0, 2: 4}, Traits())) == (76, {2: 4, 13: 0})
    assert [knobs.parse_name(name) for name in ("engine7", "fused7/default", "algo1")] == [
        (7, None),
        (7, {}),
        None,
    ]


def test_knobs_are_sampled_from_their_whole_advertised_range():
    ranges = {2: range(0, 9, 2), 25: range(2**40)}
    samples = [knobs.sample(Random(seed), ranges, {2: 4}) for seed in range(200)]
    assert all(value in ranges[knob] for sample in samples for knob, value in sample.items())
    assert {sample[2] for sample in samples} == set(ranges[2])


@pytest.fixture(scope="module")
def cudnn():
    with Sandbox(resolve("cudnn")) as sandbox:
        yield sandbox


@pytest.mark.gpu
def test_the_known_faults_fail_as_stated(cudnn):
    environment = cudnn.environment
    if environment.versions["version"] != "9.19.0" or not any(
        name in environment.device for name in ("H100", "H200")
    ):
        pytest.skip("the known faults are those of cuDNN 9.19.0 on Hopper")
    stated = [
        ("engine76", "wrong"),
        ("engine76", "wrong"),
        ("engine73", "wrong"),
        ("engine65", "crash"),
        ("engine2", "crash"),
    ]
    for case, fault in zip(case_file("faults-cudnn.txt"), stated, strict=True):
        runs = cudnn.run(case, Scope(unlisted=True))
        failing = {(run.engine, run.verdict) for run in runs if run.verdict.fails}
        assert fault in failing and {engine for engine, _ in failing} <= {fault[0], "engine73", "algo1"}
        assert case.plan or any(run.verdict == "pass" for run in runs)


@pytest.mark.gpu
def test_the_historic_true_half_case_is_rounding(cudnn):
    runs = cudnn.run(case_file("historic.txt")[0])
    assert {run.verdict for run in runs} == {"pass"} and explain(runs[0])[0].startswith("Rounding, not a bug")


@pytest.mark.gpu
def test_an_offered_plan_is_the_same_when_named(cudnn):
    (screened,) = cudnn.run_many(
        [Job(Case.parse("fwd x=2x32x9x9 w=32x32x3x3 dtype=f16 layout=nhwc data=normal"))]
    )
    knobbed = [run for run in screened.runs if "=" in run.plan and not run.plan.traits.nondeterministic]
    assert len(knobbed) > 3
    for run in knobbed:
        (again,) = cudnn.run(run.pinned)
        assert (again.rank, again.evidence.result_hash) == (run.rank, run.evidence.result_hash)


@pytest.mark.gpu
def test_a_legacy_algorithm_launches_the_kernels_of_an_engine(cudnn):
    (run,) = cudnn.run(Case.parse("wgrad x=18x6x2 w=3x2x1 pad=1 groups=3 dtype=f16 plan=algo1/tensor-op"))
    kernels, twins = kernels_and_twins(cudnn, run)
    assert run.plan.traits.delegates and any("wgrad" in name for name in kernels)
    assert not any(name.startswith("_Z") for name in kernels)
    assert len({plan.engine for plan in twins if not plan.traits.delegates}) == 1
    assert cudnn.run(run.pinned) == [run]


@pytest.mark.gpu
@pytest.mark.parametrize("variant", ["int8x4", "int8x32-reordered"])
def test_a_plan_on_vectors_is_known_by_the_kernel_that_sums_and_not_by_our_copies(cudnn, variant):
    case = Case.parse(f"fwd x=2x32x5x5 w=32x32x3x3 dtype=i8 plan=engine0:{variant}/default")
    (kernels,) = cudnn.kernels(case, Scope()).values()
    assert not any("cupy" in name for name in kernels)
    assert main_kernel(kernels) == "conv2d_grouped_direct_kernel"


@pytest.mark.gpu
def test_naming_a_kernel_does_not_run_it(cudnn):
    deadly = case_file("faults-cudnn.txt")[3].replace(plan="engine65")
    cudnn.run(deadly.replace(plan="engine0"))
    pid = cudnn.pid
    assert cudnn.kernels(deadly, Scope()) and cudnn.pid == pid


@pytest.mark.gpu
def test_a_cupy_function_is_judged_and_its_poisoned_context_is_a_crash():
    cases = [Case.parse(f"fwd x=2x3x5 w=4x3x1 layout=nhwc seed={seed}") for seed in (0, 1, 2, 3)]
    with sandbox_for("on_cupy") as sandbox:
        verdicts = [run.verdict for each in sandbox.run_many(map(Job, cases)) for run in each.runs]
    assert verdicts == ["pass", "crash", "wrong", "pass"]
