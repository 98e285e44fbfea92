"""The account of what a command was asked to check. Every exit status and last line comes from it.

A thing that was asked for is unchecked until an entry says otherwise. So a command that loses or skips
something can't exit with 0.
"""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from enum import IntEnum, StrEnum
from typing import Any, NamedTuple

from convfuzz.words import counted, one_line

# So many names are kept for each reason, and so many reasons, however long a campaign runs.
MOST_NAMES, _MOST_REASONS = 20, 200
_NAMED_IN_LAST_LINE = 4


class Exit(IntEnum):
    CLEAN = 0
    """All that was asked passed, or the user excused it."""
    FAILED = 1
    """The target has a fault."""
    UNABLE = 2
    """The command could not do its job."""
    INTERRUPTED = 130


class Fate(StrEnum):
    """What became of one thing. A thing with several parts has the first of these that any part has."""

    FAILED = "failed"
    UNCHECKED = "unchecked"
    EXCUSED = "excused"
    """It fails, and the user lets it pass: by a mark, a baseline or --fail-on."""
    REFERRED = "referred"
    """A campaign's case that fails. Its fault has an entry of its own, which decides."""
    PASSED = "passed"
    LEFT_OUT = "left out"
    """It wasn't checked, and the user didn't ask for it in particular, as with a random case."""


class Entry(NamedTuple):
    fate: Fate
    reason: str = ""


PASSED = Entry(Fate.PASSED)


class Ending(NamedTuple):
    status: Exit
    reason: str


def worst(entries: Iterable[Entry]) -> Entry:
    return min(entries, key=lambda entry: list(Fate).index(entry.fate))


@dataclass
class Account:
    """Things are counted by their noun, such as "case", "layer" or "fault"."""

    asked: Counter[str] = field(default_factory=Counter)
    counts: Counter[tuple[str, Entry]] = field(default_factory=Counter)
    names: dict[tuple[str, Entry], list[str]] = field(default_factory=dict)
    """Of the first things with each entry that failed or are unchecked."""
    voids: list[str] = field(default_factory=list)
    """Why not even a failure can be relied on, as when the corpus is damaged."""
    interrupted: str = ""
    """If a signal ended the work: what the user should know of that."""

    def ask(self, noun: str, count: int = 1) -> None:
        self.asked[noun] += count

    def enter(self, noun: str, entry: Entry, *names: object, count: int = 1) -> None:
        """Says what became of so many things that were asked for."""
        if not count:
            return
        if (noun, entry) not in self.counts and len(self.counts) >= _MOST_REASONS:
            entry = Entry(entry.fate, "other reasons")
        self.counts[noun, entry] += count
        if entry.fate in (Fate.FAILED, Fate.UNCHECKED):
            kept = self.names.setdefault((noun, entry), [])
            kept += map(str, names[: MOST_NAMES - len(kept)])

    def add(self, noun: str, entry: Entry, *names: object, count: int = 1) -> None:
        """Asks for things and enters them at once, for those that come to light only as they are settled."""
        self.ask(noun, count)
        self.enter(noun, entry, *names, count=count)

    def merge(self, other: "Account") -> None:
        self.asked += other.asked
        for (noun, entry), count in other.counts.items():
            self.enter(noun, entry, *other.names.get((noun, entry), ()), count=count)

    def count(self, noun: str, fate: Fate) -> int:
        if fate is Fate.UNCHECKED:
            return self.asked[noun] - sum(self.count(noun, each) for each in Fate if each is not fate)
        return sum(count for (own, entry), count in self.counts.items() if (own, entry.fate) == (noun, fate))

    def unchecked(self) -> list[tuple[str, str]]:
        """The names that were kept of the unchecked things, each with its reason."""
        gaps = ((entry, names) for (_, entry), names in self.names.items() if entry.fate is Fate.UNCHECKED)
        return [(name, entry.reason) for entry, names in gaps for name in names]

    def ending(self, all_clear: str = "") -> Ending:
        """The exit status, and the last line. `all_clear` is said in place of the count of what passed."""
        if self.interrupted:
            return Ending(Exit.INTERRUPTED, self.interrupted)
        parts = [*self.voids, *(failed := list(self._named(Fate.FAILED, "fail")))]
        if +self.asked and all(entry.fate in (Fate.UNCHECKED, Fate.LEFT_OUT) for _, entry in self.counts):
            parts.append("No run passed or failed, so nothing was checked")
        parts += self._named(Fate.UNCHECKED, "got no verdict")
        status = Exit.FAILED if failed and not self.voids else Exit.UNABLE if parts else Exit.CLEAN
        if status is Exit.CLEAN:
            parts = (
                [all_clear] if all_clear else list(self._named(Fate.PASSED, "pass")) or ["no fault counts"]
            )
        for fate in (Fate.EXCUSED, Fate.LEFT_OUT):
            own = (
                (counted(n, noun), entry) for (noun, entry), n in self.counts.items() if entry.fate is fate
            )
            if listed := ", ".join(f"{things} ({entry.reason})" for things, entry in own):
                parts.append(f"{fate}: {listed}")
        return Ending(status, one_line("; ".join(parts)))

    def _named(self, fate: Fate, verb: str) -> Iterator[str]:
        """For each noun, a phrase such as "2 of 8 cases fail: ...". A name stands before its reason."""
        for noun, asked in self.asked.items():
            if not (count := self.count(noun, fate)):
                continue
            own = [entry for each, entry in self.counts if (each, entry.fate) == (noun, fate)]
            groups, room = [], _NAMED_IN_LAST_LINE
            for entry in own:
                why, names = entry.reason.rstrip("."), self.names.get((noun, entry), [])[:room]
                if room and (why or (names and (noun, asked) != ("case", 1))):
                    groups.append(f"{', '.join(names)} ({why})" if why and names else why or ", ".join(names))
                    room -= len(names)
            entered = sum(self.counts[noun, entry] for entry in own)
            groups += [f"{count - entered:,} never reached"] * (count > entered)
            listed = f": {', '.join(groups)}" if groups else ""
            if entered > _NAMED_IN_LAST_LINE and not room:
                listed += " and more"
            ending = {"fail": "s", "pass": "es"}.get(verb, "") * (count == 1)
            yield f"{count:,} of {counted(asked, noun)} {verb}{ending}{listed}"

    def to_json(self) -> dict[str, Any]:
        rows = [[key[0], *key[1], count, self.names.get(key, [])] for key, count in self.counts.items()]
        return {"asked": self.asked, "entries": rows}

    @staticmethod
    def from_json(saved: dict[str, Any]) -> "Account":
        account = Account(Counter(saved["asked"]))
        for noun, fate, reason, count, names in saved["entries"]:
            account.enter(noun, Entry(Fate(fate), reason), *names, count=count)
        return account
