import numpy as np
import pytest
from driving import convfuzz, planted

CASE = "fwd x=2x3x8x8 w=4x3x3x3"


def test_a_correct_function_exits_0_and_rounding_is_called_rounding(tmp_path):
    done = convfuzz("check", *CASE.split(), "data=normal", "--target", "example", cwd=tmp_path)
    assert done.returncode == 0 and done.stdout.startswith("Target: example")
    assert "Rounding, not a bug" in done.stdout and "of its bound" in done.stdout
    assert not list(tmp_path.iterdir())


@pytest.mark.slow
def test_a_fault_exits_1_with_its_place_and_json_alone_on_stdout(tmp_path):
    done = convfuzz("check", "-", "--target", planted("off_by_one"), "--json", cwd=tmp_path, input=CASE)
    (record,) = done.records
    assert (done.returncode, record["case"], record["plan"], record["verdict"]) == (
        1,
        CASE,
        "function",
        "wrong",
    )
    assert "lie within n=0, k=0, h=0, w=0" in record["explanation"] and "convfuzz minimize" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["fwd x=1x4x9x9 w=8x3x3x3"], "Use w=8x4x3x3"),
        ([CASE, "--target", "cudn"], "Did you mean cudnn?"),
        ([CASE, "--target", "onednn", "--library", "missing.so"], "doesn't exist"),
        ([CASE, "--target", planted("declines")], "No run passed or failed"),
        ([f"{CASE} plan=engine76", "--target", "example"], "No run passed or failed"),
        ([CASE, "--tensors", "missing.npz"], "Can't read missing.npz"),
        ([CASE, "--tensors", "x.npy", "w.npy"], "Put --tensors before each"),
        ([f"{CASE} data=file:{'0' * 32}", "--target", "example"], "corpus"),
    ],
)
def test_bad_input_exits_2_with_its_cause(tmp_path, arguments, words):
    done = convfuzz("check", *arguments, cwd=tmp_path)
    assert done.returncode == 2 and words in done.stderr


@pytest.mark.slow
def test_a_users_own_tensors_and_result_are_judged_and_their_line_runs_later(tmp_path):
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=(2, 6, 5)).astype(np.float32), rng.normal(size=(4, 6, 1)).astype(np.float32)
    y = np.einsum("ncw,kc->nkw", x, w[..., 0])
    np.savez(tmp_path / "t.npz", x=x, W=w)
    np.save(tmp_path / "right.npy", y)
    np.save(tmp_path / "wrong.npy", y[::-1])
    np.save(tmp_path / "short.npy", y[0])

    def judged(result):
        arguments = ("fwd x=2x6x5 w=4x6x1", "--tensors", "t.npz", "--result", result, "--json")
        return convfuzz("check", *arguments, cwd=tmp_path)

    (right,), (wrong,) = judged("right.npy").records, judged("wrong.npy").records
    assert (right["verdict"], wrong["verdict"]) == ("pass", "wrong")
    assert "needs 2x4x5" in judged("short.npy").stderr
    assert convfuzz("check", right["case"], "--target", "example", cwd=tmp_path).returncode == 0


@pytest.mark.slow
def test_a_result_is_not_judged_against_other_inputs_without_a_warning(tmp_path):
    np.savez(tmp_path / "t.npz", x=[[[0.5]]], w=[[[1.0]]], bias=[2.0])
    np.save(tmp_path / "y.npy", [[[2.5]]])

    def judged(*more):
        return convfuzz("check", "fwd x=1x1x1 w=1x1x1", *more, "--result", "y.npy", cwd=tmp_path)

    assert "Give the inputs that you used with --tensors" in judged().stderr
    assert "write fuse=bias" in judged("--tensors", "t.npz").stderr
    right = judged("fuse=bias", "--tensors", "t.npz")
    assert right.returncode == 0 and "write fuse=bias" not in right.stderr


@pytest.mark.slow
def test_minimize_stores_a_fault_that_map_can_state(tmp_path):
    target = ("--target", planted("four_faults"), "--json")
    done = convfuzz("minimize", f"{CASE} pad=1,5", *target, cwd=tmp_path)
    (fault,) = done.records
    assert (done.returncode, fault["case"], fault["verdict"]) == (1, "fwd x=1x1x1 w=1x1x1 pad=3", "wrong")
    assert convfuzz("minimize", fault["id"], *target, cwd=tmp_path).records[0]["id"] == fault["id"]
    assert "--target planted.py:four_faults" in convfuzz("map", fault["id"], cwd=tmp_path).stderr
    (region,) = convfuzz("map", fault["id"], "--layer-seconds", 0, *target, cwd=tmp_path).records
    assert region["conditions"][0] == "pad ≥ 3 on the last axis"
    assert "Of fresh cases" in convfuzz("show", fault["id"], "--verbose", cwd=tmp_path).stdout


@pytest.mark.parametrize(
    ("name", "verdict"), [("convolve", "pass"), ("jitters", "nondeterministic"), ("admits_jitter", "pass")]
)
def test_burn_reports_a_result_that_changes(tmp_path, name, verdict):
    arguments = (f"{CASE} data=normal", "--count", "40", "--target", planted(name), "--json")
    done = convfuzz("burn", *arguments, cwd=tmp_path)
    (record,) = done.records
    assert (record["verdict"], done.returncode) == (verdict, int(verdict != "pass"))
    assert record["repeats"] == 40 or record["failures"]


@pytest.mark.slow
def test_minimize_names_a_case_that_it_cannot_judge_and_goes_on(tmp_path):
    (tmp_path / "cases.txt").write_text("fwd x=1x2x5 w=2x2x2 plan=gone\nfwd x=1x2x5 w=2x2x2 pad=4\n")
    done = convfuzz("minimize", "cases.txt", "--target", planted("four_faults"), "--json", cwd=tmp_path)
    assert (done.returncode, [each["case"] for each in done.records]) == (1, ["fwd x=1x1x1 w=1x1x1 pad=3"])
    assert "has no plan gone" in done.stderr


@pytest.mark.slow
def test_a_fault_that_minimize_meets_in_a_restored_file_is_no_longer_fixed(tmp_path):
    text = "from convfuzz.targets.example import convolve\ndef conv(c, x, w, y):\n    convolve(c, x, w, y)\n"
    faulty, minimize = text + "    y += 1\n", ["minimize", "fwd x=1x1x2 w=1x1x1"]
    fixed = []
    for source, command in [(faulty, minimize), (text, ["replay"]), (faulty, minimize)]:
        (tmp_path / "k.py").write_text(source)
        convfuzz(*command, "--target", "k.py:conv", cwd=tmp_path)
        fixed.append("fixed" in convfuzz("list", cwd=tmp_path).stdout)
    assert fixed == [False, True, False]
