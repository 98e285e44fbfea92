"""What each release stored opens whole, and its unfinished campaign goes on."""

import shutil

import pytest
from release.surface import HERE, command, expected, finish, furnish, key_types, process

# What was stored, as against what is worded or worked out at each reading.
STORED = {"id", "case", "plan", "verdict", "target", "state", "note", "link", "environment", "found_at"}
STORED |= {"hits", "original", "recurred", "attempts", "history", "passing", "detail", "campaign", "evidence"}
FORMATS = ["format-1", "format-2"]


def records(folder, *words):
    done = command([*words, "--json"], folder)
    assert done.status == 0, done.err
    return done.records


def holds(now, then):
    """Whether `now` is `then`, but for keys that were added."""
    if isinstance(then, dict):
        return isinstance(now, dict) and all(key in now and holds(now[key], then[key]) for key in then)
    return now == then


@pytest.mark.parametrize("name", [*FORMATS, "shipped"])
def test_every_row_is_read_and_no_file_is_changed(name, tmp_path):
    copy, then = shutil.copytree(HERE / name, tmp_path / "copy"), expected(name)
    faults = records(tmp_path, "list", "--corpus", copy)
    faults += records(tmp_path, "list", "--kind", "withdrawn", "--corpus", copy)
    assert sorted({id for fault in faults for id in fault["ids"]}) == then["ids"]
    assert sum(fault["hits"] for fault in faults) == then["hits"]
    assert holds(records(tmp_path, "corpus", "verify", "--corpus", copy)[-1]["rows"], then["rows"])
    for file in (HERE / name).rglob("*.*"):
        assert (copy / file.relative_to(HERE / name)).read_bytes() == file.read_bytes()


def test_every_id_that_was_shipped_still_opens_in_the_shipped_corpus(tmp_path):
    listed = {id for fault in records(tmp_path, "list", "--corpus", "shipped") for id in fault["ids"]}
    an_alias = "9dbfdd5a10a7"
    for id in {an_alias} | (set(expected("shipped")["ids"]) - listed):
        assert id in records(tmp_path, "show", id, "--corpus", "shipped")[0]["ids"]


def test_faults_keep_their_ids_findings_and_marks(folder):
    now = {each["id"]: [each["state"], *each["ids"]] for each in records(folder, "list")}
    assert {id: now.get(id) for id in expected("format-2")["faults"]} == expected("format-2")["faults"]


# Findings that have since proved to be faults of their own, as CHANGELOG.md says.
SPLIT_OFF = {"334aa5fc7f8f", "233bba615806"}


def test_shipped_faults_keep_their_findings_and_marks_and_may_gain_more(folder):
    now = {id: each for each in records(folder, "list", "--corpus", "shipped") for id in each["ids"]}
    for id, (state, *ids) in expected("shipped-2")["faults"].items():
        assert now[id]["state"] == state and set(ids) - SPLIT_OFF <= set(now[id]["ids"])
    assert {now[id]["id"] for id in SPLIT_OFF} == SPLIT_OFF


@pytest.mark.parametrize(
    ("corpus", "name"), [(each, name) for each in FORMATS for name in expected(each)["shown"]]
)
def test_a_fault_or_pending_failure_shows_what_was_stored(corpus, name, tmp_path):
    then = expected(corpus)["shown"][name]
    [now] = records(furnish(tmp_path, corpus), "show", then["id"][:6])
    assert {key: now.get(key) for key in then.keys() & STORED if not holds(now.get(key), then[key])} == {}


@pytest.mark.parametrize("corpus", FORMATS)
def test_the_unfinished_campaign_resumes(corpus, tmp_path):
    folder, keys = furnish(tmp_path, corpus), expected("format-2")["unfinished"]["keys"]
    then, pending = expected(corpus)["unfinished"], expected(corpus)["shown"]["pending"]
    done = finish(
        process(["run", "--resume", "--target", "kernel.py:floods", "--workers=1", "--json"], folder)
    )
    assert done.status == 1, done.err
    summary = done.records[-1]
    assert (summary["campaign"], summary["seed"], summary["finished"]) == (
        then["campaign"],
        then["seed"],
        True,
    )
    assert summary["met"]
    assert {"fault", "summary"} <= {record["event"] for record in done.records}
    for record in done.records:
        assert set(keys.get(record["event"], ())) - key_types([record]) == set()

    device = summary["environments"][-1]["label"].partition(" on ")[2]
    if pending["environment"].endswith(f" on {device}"):
        assert (summary["cases"], summary["pending"]) == (then["total"], 0)
    else:  # Each kind of machine runs every case.
        assert summary["cases"] == then["cases"] + then["total"]
