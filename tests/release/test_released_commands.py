"""A script written against the commands of release 3697867 keeps working. Later releases may add to them."""

import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
from release.surface import FLAWED, command, expected, flags, key_types

# The changelog names this fault, whose smallest case is now that of its duplicate.
JOINED = {
    "show 9e1512b0e111 --corpus shipped": {
        "case": "fwd x=1x1x2x4 w=8x1x2x4 dtype=i8",
        "plan": "x64:gemm_s8s8s32:jit/blocked",
    }
}
# The changelog says why these defaults have changed.
CHANGED_DEFAULTS = {"model": {"--wait": "60.0"}}


@pytest.mark.parametrize("name", expected("flags"))
def test_a_command_keeps_its_flags_and_their_defaults(name):
    then, now = expected("flags")[name] | CHANGED_DEFAULTS.get(name, {}), flags(name)
    assert then.keys() <= now.keys()
    assert {flag: now[flag] for flag in then if then[flag]} == {f: then[f] for f in then if then[f]}


@pytest.mark.parametrize(
    "words",
    [pytest.param(each, marks=[pytest.mark.slow] * each.startswith("map")) for each in expected("uses")],
)
def test_a_use_keeps_its_exit_status_json_keys_and_answers(words, folder):
    if words.startswith("model"):
        pytest.importorskip("torch")
    then, now = expected("uses")[words], command([*shlex.split(words), "--json"], folder)
    assert now.status == then["status"], now.err
    assert set(then["keys"]) - key_types(now.records) == set()
    for values in then["values"]:
        values = values | JOINED.get(words, {})
        assert values in [{key: record.get(key) for key in values} for record in now.records]


def test_files_are_written_where_they_were(folder):
    id = expected("format-2")["shown"]["wrong"]["id"]
    command(["report"], folder)
    assert id in (folder / "convfuzz-report.html").read_text()
    command(["export", id, "--no-run", *FLAWED.split(), "--output", "out"], folder)
    assert {"report.md", "repro.py"} <= {file.name for file in (folder / "out").iterdir()}


def test_junit_has_a_test_for_each_fault_and_fails_only_the_unmarked_one(folder):
    command(["replay", *FLAWED.split(), "--junit", "out.xml"], folder)
    tests = list(ElementTree.parse(folder / "out.xml").iter("testcase"))
    [failing] = [test for test in tests if test.find("failure") is not None]
    assert len(tests) == len(expected("format-2")["faults"])
    assert expected("format-2")["shown"]["input-changed"]["id"] in failing.get("name")


def test_the_variable_names_the_corpus(folder):
    (folder / "convfuzz-corpus").rename(folder / "elsewhere")
    assert command(["list", "--json"], folder, CONVFUZZ_CORPUS="elsewhere").records


def test_burn_repeats_a_thousand_times(folder):
    [record] = command(["burn", "fwd x=1x1x1 w=1x1x1", "--target", "example", "--json"], folder).records
    assert (record["repeats"], record["failures"]) == (1000, [])


@pytest.mark.slow
def test_the_tutorials_fault_keeps_its_id(tmp_path):
    if "avx2" not in Path("/proc/cpuinfo").read_text().split():
        pytest.skip("needs a CPU with avx2")
    line = "fwd x=1x8x8 w=8x1x8 groups=8 dtype=i8 plan=jit_uni_int8:avx2/blocked"
    done = command(["minimize", line, "--target", "onednn", "--json"], tmp_path, ONEDNN_MAX_CPU_ISA="AVX2")
    assert (done.status, [each["id"] for each in done.records]) == (1, ["70cb36f3a983"])
