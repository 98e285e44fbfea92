import pytest
from driving import convfuzz

from convfuzz import Case
from convfuzz.corpus.store import Corpus
from convfuzz.records.environment import Environment
from convfuzz.records.finding import Failure
from convfuzz.records.plan import Plan
from convfuzz.records.run import Run, Verdict


@pytest.mark.parametrize(("state", "status", "left"), [("ignored", 0, 0), ("known", 2, 1), ("open", 2, 1)])
def test_a_pending_failure_of_a_version_that_is_gone_can_be_given_up(tmp_path, state, status, left):
    run = Run(Case.parse("fwd x=1x1x3 w=1x1x1"), Plan("function"), Verdict.WRONG)
    failure = Failure(run, Environment("function:conv", "a CPU", {"version": "gone"}))
    Corpus.open(location := str(tmp_path / "corpus"), write=True).add_pending([failure])
    done = convfuzz("mark", failure.id[:6], state, "--corpus", location, cwd=tmp_path)
    assert (done.returncode, len(Corpus.open(location).pending())) == (status, left)
    assert failure.id in done.stdout + done.stderr
