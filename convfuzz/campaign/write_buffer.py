"""Gathers what a campaign learns, and writes it to the corpus in an order that a kill can't hurt."""

from convfuzz.corpus.store import Corpus
from convfuzz.records.checkpoint import Checkpoint
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.replay import Replay

# Each write is a file, so hits wait for the next checkpoint unless there are this many.
_MOST_HITS = 5_000


class WriteBuffer:
    def __init__(self, corpus: Corpus) -> None:
        self._corpus = corpus
        self.tensors: dict[str, bytes] = {}
        self.findings: list[Finding] = []
        self.pending: list[Failure] = []
        self.hits: list[tuple[Failure, str]] = []
        self.dismissed: list[tuple[str, str]] = []
        self.replays: list[Replay] = []

    @property
    def urgent(self) -> bool:
        return bool(self.findings or self.pending) or len(self.hits) >= _MOST_HITS

    def write(self, checkpoint: Checkpoint | None = None) -> None:
        """Writes all that is gathered. If that raises CorpusWriteError, the rest waits for the next call.

        Whatever a row names goes before it, and the checkpoint goes last: a case counts as done only once
        its failures are stored.
        """
        corpus = self._corpus
        for digest in list(self.tensors):
            corpus.put_tensors(digest, self.tensors[digest])
            del self.tensors[digest]
        corpus.add_findings(self.findings)
        self.findings = []
        corpus.add_pending(self.pending)
        self.pending = []
        corpus.add_hits(self.hits)
        self.hits = []
        corpus.dismiss(self.dismissed)
        self.dismissed = []
        corpus.add_replays(self.replays)
        self.replays = []
        if checkpoint is not None:
            corpus.add_checkpoint(checkpoint)
