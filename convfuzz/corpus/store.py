"""The corpus: findings, failing runs, marks, replays and checkpoints, as sets of rows that only grow."""

import contextlib
import dataclasses
import gc
import re
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from datetime import datetime, timedelta
from typing import Any, TypeVar

import numpy as np

from convfuzz.corpus import tables, upgrades
from convfuzz.corpus.codec import codec, rows_of
from convfuzz.corpus.compaction import TIDY_EVERY, tidy
from convfuzz.corpus.files import (
    DAMAGE,
    Files,
    Keys,
    NewerFormat,
    among,
    batches,
    joined,
    keys_of,
    sorted_keys,
)
from convfuzz.corpus.folder import CorpusWriteError, Entry, Folder, cause
from convfuzz.corpus.hit_counts import count_hits
from convfuzz.corpus.replays import latest_replays, replay_rows
from convfuzz.corpus.tables import FORMAT, TABLES, TENSORS, Row, Table
from convfuzz.errors import UserError
from convfuzz.records.checkpoint import Checkpoint
from convfuzz.records.fault import Hits, Mark
from convfuzz.records.finding import Failure, Finding
from convfuzz.records.layer_run import distinct
from convfuzz.records.link import Link
from convfuzz.records.region import Region
from convfuzz.records.replay import Replay
from convfuzz.records.stamps import now
from convfuzz.regions.conditions import nonsense_in
from convfuzz.shipped import shipped

__all__ = ["SHIPPED", "Corpus", "CorpusWriteError"]

SHIPPED = "shipped"
# The version is in the file's name, where no change of line endings or encoding can touch it.
_MARKER = re.compile(r"format-([0-9]{1,9})")
_MARKER_TEXT = b"This folder is a convfuzz corpus. The name of this file gives its format.\n"
_DIGEST = re.compile(r"[0-9a-f]{32}")
_KEY = re.compile(r"[0-9a-f]{16}")
# Page checksums leave out a file's footer. These tables are small enough to check in full at each reading.
_SMALL = (tables.FINDINGS, tables.MARKS, tables.LINKS)
# A writer remembers the failures that its latest writes settled, and drops them as it tidies `pending`.
_SETTLED_WRITES = 16 * TIDY_EVERY
_Record = TypeVar("_Record")


class Corpus:
    """Each write publishes one file, and each read sees all that any process had written before it."""

    def __init__(self, folder: Folder, location: str, writable: bool) -> None:
        self.location = location
        """As the user gave it, less any password."""
        self.writable = writable
        self.files = Files(folder)
        self._writes: Counter[str] = Counter()
        self._stored_at = now()
        self._decoded_findings: dict[str, dict[str, Any]] = {}
        """By file and key. A file never changes, and decoding a finding takes long."""
        self._replays: tuple[list[Entry], list[Replay]] = [], []
        """The files that were last read, and what they gave."""
        self._has_signed = False
        self._settled: deque[Keys] = deque(maxlen=_SETTLED_WRITES)

    @classmethod
    def open(cls, location: str, *, write: bool = False) -> "Corpus":
        """With `write`, makes the corpus if need be, and fails now if it can't be written."""
        if location == SHIPPED:
            if write:
                raise CorpusWriteError(
                    "The shipped corpus is read-only. Copy it: convfuzz corpus merge shipped --corpus DIR"
                )
            return cls(Folder(str(shipped("corpus"))), SHIPPED, False)
        folder = Folder(str(location))
        exists = folder.exists()
        names = {entry.name for entry in folder.entries() if entry.name[0] != "."} if exists else set()
        versions = [int(match[1]) for match in map(_MARKER.fullmatch, names) if match]
        if max(versions, default=FORMAT) > FORMAT:
            raise NewerFormat(folder.location, max(versions))
        if write:
            folder.publish(f"format-{FORMAT}", _MARKER_TEXT)
        elif not versions and names.isdisjoint(table.name for table in TABLES):
            raise UserError(
                f"There is no corpus at {folder.location}. Start one with `convfuzz run`, name another with "
                "--corpus, or see the faults that come with convfuzz with --corpus shipped."
            )
        return cls(folder, folder.location, write)

    @property
    def damaged(self) -> dict[str, str]:
        """The files that reads so far had to leave out, in whole or in part, each with the cause."""
        return self.files.damaged

    def add_findings(self, findings: Iterable[Finding]) -> None:
        """An id that is stored again takes the newest contents, but keeps its `found_at` and layers."""
        if listed := list(findings):
            self._store_signatures()
            self._add(tables.FINDINGS, tables.finding_rows(listed, [self._tick() for _ in listed]))

    def add_pending(self, failures: Iterable[Failure]) -> None:
        if listed := list(failures):
            self._add(tables.PENDING, tables.pending_rows(listed))

    def add_hits(self, pairs: Iterable[tuple[Failure, str]]) -> None:
        """Failures, each with the id of the finding that explains it. They are pending no longer."""
        if listed := list(pairs):
            self._add(tables.HITS, tables.hit_rows(listed))

    def dismiss(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Ids of failures, each with the reason why it is no fault."""
        if listed := list(pairs):
            if not all(_KEY.fullmatch(key) for key, _ in listed):
                raise ValueError("Only the id of a Failure can be dismissed.")
            self._add(tables.DISMISSED, tables.dismissed_rows(listed))

    def add_mark(self, *marks: Mark) -> None:
        self._store_signatures()
        self._add(tables.MARKS, tables.record_rows(tables.MARKS, marks))

    def add_links(self, links: Iterable[Link]) -> None:
        """A user's joins and splits. The links that experiments make are stored with their findings."""
        if listed := list(links):
            self._add(tables.LINKS, tables.record_rows(tables.LINKS, listed))

    def add_replays(self, replays: Iterable[Replay]) -> None:
        if listed := list(replays):
            self._add(tables.REPLAYS, replay_rows(listed))

    def add_checkpoint(self, checkpoint: Checkpoint) -> None:
        self._add(tables.CHECKPOINTS, tables.record_rows(tables.CHECKPOINTS, [checkpoint]))

    def put_tensors(self, digest: str, packed: bytes) -> None:
        self.require_writable()
        self.files.folder.publish(_tensor_file(digest), packed)

    def get_tensors(self, digest: str) -> bytes | None:
        try:
            return self.files.folder.read(_tensor_file(digest))
        except FileNotFoundError:
            return None

    def tensor_digests(self) -> list[str]:
        names = (entry.name.removeprefix(f"{TENSORS}/") for entry in self.files.folder.entries(TENSORS))
        return [name[:-4] for name in names if name.endswith(".npz") and _DIGEST.fullmatch(name[:-4])]

    def findings(self) -> list[Finding]:
        """One for each id, oldest first. Each has its signature."""
        merged: dict[str, Finding] = {}
        for each in self.sightings():
            if earlier := merged.get(each.id):
                first, layers = min(earlier.found_at, each.found_at), distinct(each.seen_in + earlier.seen_in)
                each = dataclasses.replace(each, found_at=first, seen_in=layers)
            merged[each.id] = each
        return upgrades.signed(sorted(merged.values(), key=lambda finding: (finding.found_at, finding.id)))

    def sightings(self) -> list[Finding]:
        """Each finding as often as it was stored, in that order: one id may have several environments."""
        return [finding for _, finding in self._stored_findings()]

    def pending_keys(self) -> Keys:
        """The ids of the unsettled failures as sorted numbers: cheap, however many there are."""
        if not len(keys := np.unique(sorted_keys(self.files, tables.PENDING))):
            return keys
        return keys[~among(keys, sorted_keys(self.files, tables.HITS, tables.DISMISSED))]

    def pending(self, keys: Keys | None = None) -> list[Failure]:
        """The failures that are neither explained nor dismissed, or those of some of `pending_keys`."""
        wanted = self.pending_keys() if keys is None else keys
        failures = self._read(tables.PENDING, tables.failure_of, wanted)
        return sorted(failures, key=lambda failure: (failure.campaign, failure.met_after))

    def every_hit(self) -> list[tuple[Failure, str]]:
        """Each failing run with its finding's id, all in memory. `hits` only counts them."""
        return self._read(tables.HITS, lambda row: (tables.failure_of(row), row["finding"]))

    def hits(self) -> dict[str, Hits]:
        return count_hits(self.files)

    def marks(self) -> list[Mark]:
        """Oldest first, as are links, replays and checkpoints."""
        return sorted(self._read(tables.MARKS, codec(Mark).decode), key=lambda mark: mark.at)

    def links(self) -> list[Link]:
        return sorted(self._read(tables.LINKS, codec(Link).decode), key=lambda link: link.at)

    def replays(self) -> list[Replay]:
        """Without those that a later one has outdated, and without the libraries of their environments."""
        if (entries := self.files.of(tables.REPLAYS)) != self._replays[0]:
            with no_collection():
                self._replays = entries, latest_replays(self.files)
        return self._replays[1]

    def targets(self) -> set[str]:
        """The labels of the targets that have findings or pending failures."""

        def read(file: Any, _: str) -> Any:
            return file.read(["target"])["target"].unique().to_pylist()

        return set().union(*self.files.scan(tables.FINDINGS, read), *self.files.scan(tables.PENDING, read))

    def checkpoints(self, campaign: str | None = None, *, most: int | None = None) -> list[Checkpoint]:
        """With `most`, no more than that of each campaign: evenly spread, and always with its last."""

        def place(row: Row) -> tuple[str, datetime, float, int]:
            at = codec(datetime).decode(row["at"])
            return row["campaign"], at, float(row["seconds"]), int(row["row_id"], 16)

        keys = defaultdict(list)
        places = self._read(tables.CHECKPOINTS, place, columns=["row_id", "campaign", "at", "seconds"])
        for name, _, _, key in sorted(places, key=lambda found: found[1:], reverse=True):
            if campaign in (None, name):
                keys[name].append(key)
        steps = {name: -(-len(found) // most) if most else 1 for name, found in keys.items()}
        wanted = np.sort(joined(np.array(found[:: steps[name]], np.uint64) for name, found in keys.items()))
        checkpoints = self._read(tables.CHECKPOINTS, codec(Checkpoint).decode, wanted)
        return sorted(checkpoints, key=lambda checkpoint: (checkpoint.at, checkpoint.seconds))

    def require_writable(self) -> None:
        if not self.writable:
            raise CorpusWriteError(f"The corpus {self.location} is open for reading only.")

    def _store_signatures(self) -> None:
        """Stores the signatures that older rows lack, before a mark or a finding can come to rest on them."""
        latest = {} if self._has_signed else {each.id: (at, each) for at, each in self._stored_findings()}
        if lacking := {id: pair for id, pair in latest.items() if not pair[1].signature}:
            signed = [each for each in self.findings() if each.id in lacking]
            found = [dataclasses.replace(each, found_at=lacking[each.id][1].found_at) for each in signed]
            times = [lacking[each.id][0] + timedelta(microseconds=1) for each in found]
            self._add(tables.FINDINGS, tables.finding_rows(found, times))
        self._has_signed = True

    def _stored_findings(self) -> list[tuple[datetime, Finding]]:
        def decode(row: Row) -> tuple[datetime, Finding]:
            finding = upgrades.with_links(codec(Finding).decode(row), row.get("same_as"))
            # An edited file can hold samples that no sweep gives, such as a word for a size.
            if problem := nonsense_in(finding):
                self.damaged[f"the region of {finding.id}"] = f"it makes no sense: {problem}"
                finding = dataclasses.replace(finding, region=Region())
            return codec(datetime).decode(row["stored_at"]), finding

        columns = ["row_id", "stored_at", *upgrades.RETIRED_COLUMNS, *Finding.__dataclass_fields__]
        return sorted(self._read(tables.FINDINGS, decode, columns=columns), key=lambda pair: pair[0])

    def _tick(self) -> datetime:
        """The time, but later at each call, even if the clock is set back."""
        self._stored_at = max(now(), self._stored_at + timedelta(microseconds=1))
        return self._stored_at

    def _add(self, table: Table, rows: Any) -> None:
        self.require_writable()
        self.files.write(table, [rows])
        if table is tables.HITS or table is tables.DISMISSED:
            self._settled.extend(map(keys_of, rows[table.key].chunks))
        if self._writes[table.name] % TIDY_EVERY == 0:
            # The rows are stored, so a disk too full to tidy is no failure of this write.
            with contextlib.suppress(UserError):
                tidy(self.files, table, self._settled)
        self._writes[table.name] += 1

    def _read(
        self,
        table: Table,
        decode: Callable[[Row], _Record],
        wanted: Keys | None = None,
        columns: list[str] | None = None,
    ) -> list[_Record]:
        """One record for each key, in the order of the keys. A row that makes no sense costs only itself."""
        records: dict[str, _Record] = {}

        decoded = self._decoded_findings if table is tables.FINDINGS else {}
        met = set()

        def read(file: Any, name: str) -> None:
            met.add(name)
            if name not in decoded:
                decoded[name] = dict(rows_in(file, name))
            records.update(decoded[name])

        def rows_in(file: Any, name: str) -> Iterator[tuple[str, _Record]]:
            if wanted is not None and not any(
                among(keys_of(batch[0]), wanted).any() for batch in batches(file, [table.key])
            ):
                return
            for batch in batches(file, columns):
                keys = keys_of(batch[table.key])
                if wanted is None:
                    rows = rows_of(batch)
                else:
                    rows = [rows_of(batch.slice(i, 1))[0] for i in np.flatnonzero(among(keys, wanted))]
                for row in rows:
                    try:
                        yield row[table.key], decode(row)
                    except DAMAGE as error:
                        self.damaged[name] = f"row {row[table.key]} makes no sense: {cause(error)}"

        if wanted is None or len(wanted):
            with no_collection():
                list(self.files.scan(table, read, whole=table in _SMALL))
        for name in decoded.keys() - met:
            del decoded[name]
        return [records[key] for key in sorted(records)]


@contextlib.contextmanager
def no_collection() -> Iterator[None]:
    """Pauses Python's cycle collector, which otherwise takes over half the time of reading many findings."""
    was_on = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def _tensor_file(digest: str) -> str:
    if not _DIGEST.fullmatch(digest):
        raise UserError(f"{digest!r} is no hash of stored tensors.")
    return f"{TENSORS}/{digest}.npz"
