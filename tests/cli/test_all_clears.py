"""Exit 0 says that all that was asked passed, or that the user excused it."""

import random
import shutil

import numpy as np
import pytest
from cli.builds import BASELINE, INCONCLUSIVE, NEW, OLD, Builds, last_line, layer
from corpus.samples import fill

from convfuzz import Case
from convfuzz.case.data import tensor
from convfuzz.case.kinds import Role
from convfuzz.targets.example import convolve

ONEDNN_LINE = (
    "onednn_verbose,v1,primitive,exec,{engine},convolution,jit:avx2,forward_inference,"
    "src:f32::blocked:abcd::f0 wei:f32::blocked:abcd::f0 bia:undef::undef::: dst:f32::blocked:abcd::f0,"
    "{attributes},alg:convolution_direct,mb1_ic{channels}oc2_ih5oh3kh3sh1dh0ph0_iw5ow3kw3sw1dw0pw0,0.1"
)
EXAMPLE = ["--target", "example"]


@pytest.fixture
def builds(tmp_path):
    return Builds(tmp_path)


@pytest.mark.parametrize(
    ("how", "data"),
    [
        ("wrong", ""),
        pytest.param("flaky", "", marks=pytest.mark.slow),
        pytest.param("lossy", "data=wide", marks=pytest.mark.slow),
    ],
)
def test_no_mark_hides_a_fault_that_has_spread(builds, how, data):
    builds.plant("old", {1: how})
    builds.plant("new", rest=how)
    for _ in range(20):  # A flaky fault may pass its one try.
        if found := builds("minimize", layer(1, data), *OLD, "--json").records:
            break
    builds("mark", found[0]["id"], "known")
    shutil.copytree(builds.folder / "convfuzz-corpus", builds.folder / "copy")
    lines = [layer(4, f"{data} seed={seed}") for seed in range(12 if how == "flaky" else 2)]
    done = builds.run(lines, *BASELINE)
    assert (done.status, "(a regression)" in last_line(done), "\n1 regression" in done.out) == (1, True, True)
    done = builds.run(lines, "--fail-on", "new", "--corpus", "copy")
    assert (done.status, "(new)" in last_line(done)) == (1, True)
    if how != "flaky":  # By chance, that one may shrink to yet another signature.
        builds("mark", found[0]["id"], "known", "--corpus", "copy")
        assert builds.run(lines, "--corpus", "copy").status == 0, "the user has now excused the wider fault"


def test_a_fault_that_has_not_changed_is_excused_by_its_mark_or_by_the_baseline(builds):
    builds.plant("old", {1: "wrong"})
    builds.plant("new", {1: "wrong", 99: "passes"})
    id, lines = builds.store(layer(1)), [layer(1), layer(4)]
    assert "excused: 1 fault (the older build has it too)" in last_line(builds.run(lines, *BASELINE))
    assert "The mark covers 1 signature:\n  fwd wrong (off by 1" in builds("mark", id, "known").out
    assert builds.run(lines).status == 0


def test_a_marked_case_that_is_wrong_in_another_way_is_a_new_finding(builds):
    builds.plant("old", {1: "wrong"})
    builds.plant("new", {1: "wrong"})
    file = builds.folder / "new" / "kernel.py"
    file.write_text(file.read_text().replace("+= 1", "+= 2"))
    builds.store(layer(1), "known")
    assert builds("replay", *NEW).status == builds.run([layer(1)], "--fail-on", "new").status == 1


@pytest.mark.slow
def test_cases_that_only_the_baseline_takes_are_named_and_no_pass(builds):
    builds.plant("old", {5: "refuses"})
    builds.plant("new", {4: "refuses", 5: "refuses"})
    done = builds.run([layer(3), layer(4), layer(5)], *BASELINE, "--json")
    assert (done.status, [each["name"] for each in done.records[-1]["unchecked"]]) == (2, [layer(4)])
    assert f"{layer(4)} (refused, though the baseline takes it)" in last_line(done)
    assert builds("run", "--cases", "60", "--seed", "1", *NEW, *BASELINE).status in (0, 2)
    builds.plant("new", rest="refuses")
    assert "though the baseline takes it" in last_line(
        builds("run", "--cases", "40", "--seed", "1", *NEW, *BASELINE)
    )


@pytest.mark.parametrize("words", ["check", "minimize", "run"])
@pytest.mark.parametrize(("line", "reason"), [(layer(4), "wrong once"), (INCONCLUSIVE, "inconclusive")])
def test_a_listed_case_without_a_verdict_is_named_with_its_reason(builds, words, line, reason):
    builds.plant("new", {4: "once"})
    done = builds.run([layer(3), line]) if words == "run" else builds(words, layer(3), line, *NEW)
    assert (done.status, f"no verdict: {line} (" in last_line(done), reason in last_line(done)) == (
        2,
        True,
        True,
    )


@pytest.mark.slow
def test_a_listed_case_runs_on_the_plans_that_check_runs(builds):
    lines = ["dgrad x=64x16x512 w=16x16x3 dtype=u8 xgap=0,3,1", "dgrad x=2x8x9x9 w=8x8x3x3"]
    (builds.folder / "layers.txt").write_text("\n".join(lines))
    checked = builds("check", "layers.txt", "--target", "onednn", "--json")
    done = builds("run", "--from", "layers.txt", "--target", "onednn", "--json")
    ran = {
        verdict: count for verdict, count in done.records[-1]["verdicts"].items() if verdict != "unsupported"
    }
    assert (done.status, sum(ran.values())) == (checked.status, len(checked.records))


def test_listed_cases_that_the_time_leaves_out_are_unchecked(builds):
    builds.plant("new")
    done = builds.run([layer(3, f"seed={seed}") for seed in range(9000)], "--time", "0.01s")
    assert (done.status, "(the time ended first)" in last_line(done), "seed=" in last_line(done)) == (
        2,
        True,
        True,
    )


def test_a_generated_campaign_says_what_it_left_out(builds):
    builds.plant("new")
    done = builds("run", "--cases", "30", "--seed", "1", *NEW)
    assert (done.status, "no fault shows; left out: " in last_line(done), "(refused)" in last_line(done)) == (
        0,
        True,
        True,
    )


@pytest.mark.parametrize("words", [["check"], ["minimize"], ["run", "--from"], ["burn", "--count", "1"]])
def test_a_record_that_has_no_case_is_unchecked(builds, words):
    records = [
        ONEDNN_LINE.format(engine="cpu", attributes=each, channels=2)
        for each in ("", "attr-post-ops:eltwise_swish:1")
    ]
    (builds.folder / "model.log").write_text("\n".join(records))
    done = builds(*words, "model.log", *EXAMPLE)
    assert (done.status, "model.log, line 2 (" in last_line(done), "swish" in last_line(done)) == (
        2,
        True,
        True,
    )


def test_a_problem_that_a_benchdnn_line_lists_among_others_is_unchecked(builds):
    done = builds("check", "benchdnn --conv --dir=FWD_D --attr-post-ops=,swish mb1ic2ih5oc2oh3kh3", *EXAMPLE)
    assert (done.status, "1 of 2 cases got no verdict" in last_line(done)) == (2, True)


@pytest.mark.parametrize(
    "text",
    [
        "benchdnn --conv --engine=gpu --dir=FWD_D mb2ic8ih9oc4oh7kh3",
        ONEDNN_LINE.format(engine="gpu:0", attributes="", channels=2),
    ],
)
def test_a_record_of_onednns_gpu_engine_is_not_run_on_the_cpu_in_silence(builds, text):
    assert "GPU engine, which convfuzz can't run" in builds("check", text, *EXAMPLE).err


def test_replay_needs_a_corpus_with_its_findings_and_a_verdict_on_each_open_fault(builds):
    (empty := builds.folder / "empty").mkdir()
    assert (builds("replay", "--corpus", "empty").status, list(empty.iterdir())) == (2, [])
    builds.plant("old", {1: "wrong"})
    id = builds.store(layer(1))
    done = builds("replay")
    assert (done.status, f"{id} (This is a fault of a function" in last_line(done)) == (2, True)
    fill(builds.folder / "lost")
    shutil.rmtree(builds.folder / "lost" / "findings")
    done = builds("replay", "--corpus", "lost")
    assert (done.status, "damaged (findings/)" in last_line(done)) == (2, True)


def test_one_fault_that_passes_does_not_excuse_another_that_cannot_be_tried(builds):
    builds.plant("old", {1: "wrong", 4: "raises"})
    builds.plant("new", {4: "refuses"})
    _, refused = builds.store(layer(1)), builds.store(layer(4))
    done = builds("replay", *NEW)
    assert (done.status, f"1 of 2 faults got no verdict: {refused}" in last_line(done)) == (2, True)
    builds("mark", refused, "ignored")
    assert builds("replay", *NEW).status == 0


@pytest.mark.slow
def test_a_shipped_fault_of_a_missing_target_is_no_gap(builds):
    last = last_line(builds("replay", "--corpus", "shipped", "--fail-on", "new", "--target", "onednn"))
    assert "of another target" in last and "no verdict" not in last


@pytest.mark.slow
def test_one_build_on_both_sides_is_refused(builds):
    library = next(
        each for each in builds("doctor", "--target", "onednn", "--json").records if each["item"] == "onednn"
    )
    file = next(each for each in library["libraries"] if "libdnnl" in each)
    (builds.folder / "link").mkdir()
    (builds.folder / "link" / "libdnnl.so.3").symlink_to(file)
    builds("corpus", "merge", "shipped")
    both = ["--library", file, "--baseline", "link"]
    for words in (["run", "--cases", "1", *both], ["replay", "356b", *both]):
        done = builds(*words)
        assert (done.status, "the very build that is under test" in done.err) == (2, True), done
    assert "are one build" in builds("compare", "--library", file, "--library", "link/libdnnl.so.3").err
    builds.plant("new")
    assert "is the file under test" in builds.run([layer(1)], "--baseline", "new/kernel.py").err


@pytest.mark.parametrize(
    "spoil", [lambda y: y * 1.25, lambda y: y + 0.1 * np.abs(y).mean()], ids=["scaled", "shifted"]
)
def test_a_given_result_gets_no_bound_that_nobody_declared(builds, spoil):
    line, random = "fwd x=1x16x8x8 w=8x16x3x3 dtype=f16", np.random.default_rng(0)
    x, w = (random.normal(size=shape).astype("f2") for shape in ((1, 16, 8, 8), (8, 16, 3, 3)))
    convolve(Case.parse(line), x, w, y := np.zeros((1, 8, 6, 6), "f2"))
    np.savez(builds.folder / "inputs.npz", x=x, w=w)

    def judged(result, *more):
        np.save(builds.folder / "y.npy", result)
        return builds("check", line, "--tensors", "inputs.npz", "--result", "y.npy", *more)

    assert (judged(y).status, judged(spoil(y)).status > 0, "not a bug" in judged(spoil(y)).out) == (
        0,
        True,
        False,
    )
    assert "--declare takes fft" in judged(y, "--declare", "fast").err


def test_a_declared_algorithm_gets_its_bound(builds):
    case = Case.parse("fwd x=1x16x8x8 w=8x16x3x3 data=normal tf32=no")
    x, w = tensor(case, Role.X), tensor(case, Role.W)
    convolve(case, x, w, y := np.zeros(case.y, "f4"))
    np.savez(builds.folder / "inputs.npz", x=x, w=w)
    np.save(builds.folder / "y.npy", y + np.float32(0.002))
    words = ["check", str(case), "--tensors", "inputs.npz", "--result", "y.npy"]
    assert [builds(*words).status, builds(*words, "--declare", "winograd").status] == [2, 0]


def test_a_result_of_other_inputs_is_not_called_a_bug(builds):
    np.save(builds.folder / "y.npy", np.full((2, 3, 4), 0.5, "f4"))
    done = builds("check", layer(1), "--result", "y.npy")
    assert (done.status, "A bug" in done.out, "--tensors" in last_line(done)) == (2, False, True)


def test_functions_of_one_name_in_two_files_are_two_targets(builds):
    builds.plant("old", {1: "wrong"})
    shutil.copy(builds.folder / "old" / "kernel.py", builds.folder / "other.py")
    builds.store(layer(1), "known")
    builds("minimize", layer(1), "--target", "other.py:conv")
    listed = {each["target"]: each["state"] for each in builds("list", "--json").records}
    assert listed == {"function:kernel:conv": "known", "function:other:conv": "open"}
    assert [
        len(builds("list", "--json", "--target", each).records) for each in ("conv", "other.py:conv")
    ] == [2, 1]


def test_a_functions_baseline_may_have_another_name(builds):
    builds.plant("old", {1: "wrong"})
    builds.store(layer(1))
    builds.plant("new")
    (builds.folder / "new" / "kernel.py").rename(builds.folder / "faster.py")
    done = builds("replay", "--target", "faster.py:conv", *BASELINE)
    assert (done.status, "0 regressions, 1 fixed" in done.out) == (0, True)


@pytest.mark.parametrize(
    "seed", [*range(4), *(pytest.param(each, marks=pytest.mark.slow) for each in range(4, 40))]
)
def test_exit_0_means_that_each_case_passed_or_was_excused(builds, seed):
    """Plants an outcome for each case on each build, and then draws a command, marks and a baseline."""
    draw, channels = random.Random(seed), (3, 6)
    words = ("run", "replay", "run", "check", "run", "replay", "minimize")[seed % 7]
    old = {each: draw.choice(["passes", "wrong", "wrong", "raises", "refuses"]) for each in channels}
    new = {
        each: draw.choice([old[each]] * 5 + ["passes"] * 2 + ["wrong", "raises", "refuses", "once"])
        for each in channels
    }
    builds.plant("old", old)
    builds.plant("new", new | {99: "passes"})
    fails = ("wrong", "raises")
    stored = {
        each: builds.store(layer(each))
        for each in channels
        if old[each] in fails and (words == "replay" or draw.random() < 0.7)
    }
    marked = {each for each in stored if draw.random() < 0.5}
    for each in marked:
        builds("mark", stored[each], "known")
    marked = {each for each in stored if stored[each] in map(stored.get, marked)}
    is_gate = words in ("run", "replay")
    baseline = is_gate and draw.random() < 0.5
    fail_on = draw.choice([None, "any", "new", *["regression"] * baseline]) if is_gate else None
    options, lines = (
        [*BASELINE * baseline, *["--fail-on", fail_on] * bool(fail_on)],
        list(map(layer, channels)),
    )
    done = (
        builds.run(lines, *options)
        if words == "run"
        else builds(words, *lines * (not is_gate), *NEW, *options)
    )

    def is_cleared(each):
        before, now = old[each], new[each]
        if now == "passes":
            return True
        if now == "refuses":
            return each in marked if words == "replay" else not (baseline and before == "passes")
        by_user = each in marked or (each in stored and fail_on == "new")
        by_baseline = baseline and fail_on in (None, "regression")
        alike = now == before or (words, before, now) == ("replay", "wrong", "once")  # It is flaky there.
        return is_gate and alike and (by_user or by_baseline)

    cleared = all(map(is_cleared, stored if words == "replay" else channels))
    story = f"{words} {options}, old {old}, new {new}, stored {stored}, marked {marked}: {last_line(done)}"
    assert done.status != 0 or cleared, story
    is_plain = len(set(stored.values())) == len(stored) and {"refuses", "once"}.isdisjoint(new.values())
    if cleared and is_plain and (stored or words != "replay"):
        assert done.status == 0, story
