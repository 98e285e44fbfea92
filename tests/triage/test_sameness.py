"""Marks, links and replays on planted faults, through the commands."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from typer.testing import CliRunner

from convfuzz import Case
from convfuzz.account import Account
from convfuzz.cli.main import build_app
from convfuzz.commands.inputs import adopt_tensors
from convfuzz.commands.minimize import failures_of
from convfuzz.corpus import catalog, settling
from convfuzz.corpus.store import Corpus
from convfuzz.errors import UserError
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.link import Link
from convfuzz.regions.conditions import condition_sentence, needs
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.registry import resolve
from convfuzz.triage.investigate import investigate

FAULTY = Path(__file__).with_name("faulty.py")


class Project:
    """One function and its corpus."""

    def __init__(self, folder, function, monkeypatch):
        self.target, self.location = f"{FAULTY}:{function}", str(folder / "corpus")
        self.mend = lambda faults: monkeypatch.setenv("MENDED", faults)

    def command(self, *words, target=False):
        words = [*words, "--json", "--corpus", self.location, *(["--target", self.target] * target)]
        done = CliRunner().invoke(build_app(words[0]), words, catch_exceptions=False)
        done.records = [json.loads(line) for line in done.stdout.splitlines()]
        return done

    def sandbox(self):
        return Sandbox(resolve(self.target))

    def minimize(self, *lines):
        with self.sandbox() as sandbox:
            failures = failures_of(sandbox, list(map(Case.parse, lines)), Account(), print)
            return list(settling.settle(sandbox, Corpus.open(self.location, write=True), failures, 60))

    def replay(self):
        return self.command("replay", target=True).exit_code

    @property
    def faults(self):
        return catalog.faults(Corpus.open(self.location))

    @property
    def passes(self):
        return sorted(sorted(each.run.case.op for each in fault.findings) for fault in self.faults)


@pytest.fixture
def project(tmp_path, monkeypatch):
    return lambda function: Project(tmp_path, function, monkeypatch)


@pytest.mark.slow
def test_a_mark_does_not_hide_a_later_fault_with_the_same_trigger(project):
    ours = project("two_bugs")
    (first,) = ours.minimize("fwd x=1x2x3 w=2x2x1 dtype=bf16")
    ours.command("mark", first.id, "known")
    assert ours.replay() == 0
    ours.minimize("wgrad x=1x2x3 w=2x2x1 dtype=bf16")
    ours.mend("fwd")
    assert sorted(fault.state for fault in ours.faults) == ["known", "open"]
    assert ours.replay() == 1


@pytest.mark.slow
def test_six_faults_with_shared_triggers_come_out_as_six(project):
    ours, shape = project("six_faults"), "x=2x2x7 w=2x2x2"
    lines = [f"{op} {shape} dilation=4" for op in ("fwd", "dgrad", "wgrad")]
    lines += [f"fwd {shape} stride=2 {more}" for more in ("dtype=f16", "layout=nhwc")]
    ours.minimize(*lines, "fwd x=1x4x5 w=2x2x1 stride=2 groups=2", f"fwd {shape} dilation=5 beta=1")
    assert [len(fault.findings) for fault in ours.faults] == [1] * 6


@pytest.mark.slow
def test_a_link_counts_findings_as_one_but_no_mark_follows_it_and_a_partial_fix_splits_it(project):
    ours = project("alike_in_every_pass")
    first, _ = ours.minimize("fwd x=1x1x2 w=1x1x1 pad=4", "dgrad x=1x1x2 w=1x1x1 pad=4")
    ours.command("mark", first.id, "known")
    (late,) = ours.minimize("wgrad x=1x1x2 w=1x1x1 pad=4")
    (fault,) = ours.faults
    assert [fault.state_of(each) for each in fault.findings] == ["known", "known", "open"]
    assert all("off by 1 in every element" in link.reason for link in fault.links) and len(fault.links) == 2
    assert ours.replay() == 1
    ours.mend("wgrad")
    assert ours.replay() == 0
    assert ours.passes == [["dgrad", "fwd"], ["wgrad"]]
    (reason,) = [link.reason for link in catalog.pick(ours.faults, late.id, "").links]
    assert f"{late.id} is fixed" in reason
    ours.command("join", first.id, late.id)
    assert len(ours.faults) == 1


@pytest.mark.parametrize("function", ["one_fault_replaces_another", "one_error_replaces_another"])
@pytest.mark.slow
def test_a_marked_case_that_now_fails_in_another_way_is_open(project, function):
    ours = project(function)
    (first,) = ours.minimize("fwd x=1x1x2 w=1x1x1 pad=4")
    ours.command("mark", first.id, "known")
    ours.mend("first")
    assert ours.replay() == 1


@pytest.mark.slow
def test_a_known_fault_explains_a_failure_in_a_few_runs_and_hides_no_other(project, monkeypatch):
    ours = project("wide_padding_or_a_flip")
    (known,) = ours.minimize("fwd x=1x1x2 w=1x1x1 pad=4")
    with ours.sandbox() as sandbox:
        (run,) = sandbox.run(Case.parse("fwd x=3x4x9x9 w=2x4x3x3 pad=7 stride=2 dtype=f16"))
        runs, real = [], sandbox.run
        monkeypatch.setattr(sandbox, "run", lambda case, *a, **k: runs.append(case) or real(case, *a, **k))
        assert investigate(sandbox, Failure(run, sandbox.environment), [known]).id == known.id
    assert len(runs) <= 4
    (hidden,) = ours.minimize("fwd x=2x1x4 w=1x1x1 pad=5 mode=conv")
    assert str(hidden.run.case) == "fwd x=1x1x1 w=1x1x1 mode=conv" and len(ours.faults) == 2


@pytest.mark.slow
def test_a_fixed_fault_does_not_explain_a_failure_in_its_region(project):
    ours = project("half_mended")
    (known,) = ours.minimize("fwd x=1x1x2 w=1x1x1 pad=4")
    ours.mend("padding")
    (later,) = ours.minimize("fwd x=3x1x2 w=1x1x1 pad=4")
    assert later.id != known.id


@pytest.mark.slow
def test_replay_tries_the_original_case(project):
    ours = project("half_mended")
    ours.minimize("fwd x=3x1x2 w=1x1x1 pad=4")
    ours.mend("padding")
    done = ours.command("replay", target=True)
    assert (done.exit_code, done.records[0]["status"]) == (1, "reproduced")


def test_replay_tries_every_finding(project):
    ours, findings = project("fails_at_listed_channels"), []
    with ours.sandbox() as sandbox:
        for channels in (11, 21, 31, 41, 51):
            (run,) = sandbox.run(Case.parse(f"fwd x=1x{channels}x1 w=1x{channels}x1"))
            finding = Finding(run, run.pinned, sandbox.environment)
            links = tuple(Link(each.id, finding.id, "planted") for each in findings[:1])
            findings.append(replace(finding, links=links))
    Corpus.open(ours.location, write=True).add_findings(findings)
    assert len(ours.faults) == 1
    ours.mend("11,21,31,41")
    assert ours.replay() == 1
    assert sorted(len(fault.findings) for fault in ours.faults) == [1, 4]


@pytest.mark.slow
def test_an_experiment_links_two_cases_whose_parameters_trade_off(project):
    ours = project("trades_off")
    ours.minimize("fwd x=1x1x1 w=1x1x1 stride=12", "fwd x=1x1x1 w=1x1x1 dilation=12")
    (fault,) = ours.faults
    (link,) = fault.findings[1].links
    assert fault.links == (link,) and "halfway" in link.reason


def test_minimize_stores_all_of_three_crashing_cases_before_it_starts(project, monkeypatch):
    ours = project("crashes_in_three_ways")

    def interrupted(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(settling, "investigate", interrupted)
    with pytest.raises(KeyboardInterrupt):
        ours.minimize(
            *(f"fwd x=1x2x3 w=2x{rest}" for rest in ("2x1 mode=conv", "2x1 beta=1", "1x1 groups=2"))
        )
    assert len(Corpus.open(ours.location).pending()) == 3


def test_a_fault_that_needs_a_users_tensors_keeps_their_shapes(project, tmp_path):
    ours = project("changes_an_input_of_sevens")
    np.savez(tmp_path / "own.npz", x=np.full((1, 1, 3), 7.25, "f4"), w=np.ones((1, 1, 1), "f4"))
    case = adopt_tensors(ours.location, Case.parse("fwd x=1x1x3 w=1x1x1"), [tmp_path / "own.npz"])
    (finding,) = ours.minimize(str(case))
    assert (finding.run.verdict, finding.run.case) == ("input-changed", case)


@pytest.mark.parametrize(
    ("function", "line", "words"),
    [
        ("drops_a_tail", "fwd x=1x47x2 w=2x47x1", "channels per group ≥ 15 and ≡ 7 mod 8"),
        ("too_many_images_and_groups", "fwd x=70x5x2 w=5x1x1 groups=5", "batch × groups > 255"),
        ("large_result", "fwd x=3x2x9x9 w=4x2x1x1", "y has more than 512 elements"),
        ("large_image", "fwd x=3x8x9x9 w=4x8x1x1", "one image of x or y has more than 512 elements"),
    ],
)
@pytest.mark.slow
def test_the_region_knows_remainders_and_products(project, function, line, words):
    (finding,) = project(function).minimize(line)
    assert needs(finding) == words
    assert condition_sentence(finding, [finding.original]) == f"Its smallest case needs {words}."


@pytest.fixture
def released(project):
    ours = project("none")
    shutil.copytree(Path(__file__).parents[1] / "release" / "shipped", ours.location)
    return ours


def test_a_user_splits_a_fault_and_joins_it_again(released):
    count = len(released.faults)
    released.command("mark", "a60b5ecdbdd7", "known")
    moved, left = released.command("split", "9dbfdd5a10a7", "--note", "another engine").records
    assert (moved["ids"], moved["state"], left["id"]) == (["9dbfdd5a10a7"], "known", "a60b5ecdbdd7")
    assert len(released.faults) == count + 1
    assert "a user split them: another engine" in [
        link.reason for link in catalog.pick(released.faults, "9dbf", "").links
    ]
    released.command("mark", "9dbf", "open")
    (joined,) = released.command("join", "9dbf", "a60b").records
    assert (joined["id"], joined["state"], len(released.faults)) == ("a60b5ecdbdd7", "open", count)


def test_a_join_leaves_the_unmarked_part_open(released):
    released.command("mark", "43da7c209262", "known")
    released.command("join", "43da7c209262", "7c41cc254456")
    fault = catalog.pick(released.faults, "7c41", "")
    assert (fault.state_of("43da7c209262"), fault.state_of("7c41cc254456")) == ("known", "open")


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("join a60b 9dbf", "only the fault a60b5ecdbdd7"),
        ("join a60b 356b", "cudnn and onednn"),
        ("join a60b caae", "withdrawn"),
        ("split 7c41", "can't be split"),
        ("split a60b 43da", "names 0 findings"),
    ],
)
def test_a_join_or_split_that_makes_no_sense_says_why_and_stores_nothing(released, words, cause):
    with pytest.raises(UserError, match=cause):
        released.command(*words.split())
    assert Corpus.open(released.location).links() == []
