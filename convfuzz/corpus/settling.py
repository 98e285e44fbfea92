"""Investigates failures one at a time, and stores what becomes of each."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.history.history import met_again
from convfuzz.records.finding import Failure, Finding
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.matching import Known
from convfuzz.sameness.signing import Signer
from convfuzz.triage.investigate import Dismissed, investigate
from convfuzz.triage.recognize import Recognizer


def settle(
    sandbox: Sandbox, corpus: Corpus, failures: Sequence[Failure], seconds: float
) -> Iterator[Finding | Dismissed]:
    """What each failure turned out to be, as soon as that is stored."""
    here = sandbox.environment
    known = {each.id: each for each in corpus.findings() if each.environment.target == here.target}
    signer = Signer(known.values())
    # Stored first, so that an interruption loses none.
    corpus.add_pending(each for each in failures if each.environment.id == here.id)
    for failure in failures:
        found = investigate(sandbox, failure, list(known.values()), seconds)
        if isinstance(found, Dismissed):
            # Another machine's failure may still be real there.
            if failure.environment.id == here.id and not found.untried:
                corpus.dismiss([(failure.id, found.reason)])
        else:
            found = Recognizer(sandbox, catalog.shipped_faults(), list(known.values())).linked(found)
            found = signer.sign(Known(found))
            if found != known.get(found.id):
                known[found.id] = found
                corpus.add_findings([found])
            elif not sandbox.spec.kind.is_library:  # Its file may be an earlier one, restored.
                corpus.add_replays([met_again(found, here)])
            corpus.add_hits([(replace(failure, history=()), found.id)])
        yield found
