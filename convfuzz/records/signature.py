"""What is stored with a finding so that others can be compared with it. It is worked out once."""

from dataclasses import dataclass

from convfuzz.records.kind import Kind
from convfuzz.records.run import Verdict


@dataclass(frozen=True)
class Signature:
    """Two findings are strictly the same if their signatures are. Marks rest on that."""

    target: str
    op: str
    site: str
    """The main kernel; else empty if there is a `message`; else the engine."""
    verdict: Verdict
    signal: int = 0
    message: str = ""
    """The library's error, without its numbers."""
    manner: str = ""
    needs: tuple[str, ...] = ()
    """What the minimizer couldn't take out of the case, such as "pad=16"."""
    kind: Kind = Kind.DEFECT
    beyond: str = ""

    def __str__(self) -> str:
        details = filter(None, (self.signal and f"signal {self.signal}", self.message, self.manner))
        return (
            f"{self.op} {self.verdict}{''.join(f' ({each})' for each in details)}"
            + f" in {self.site}" * bool(self.site)
            + f" with {', '.join(self.needs)}" * bool(self.needs)
            + f", beyond {self.beyond}" * bool(self.beyond)
        )


@dataclass(frozen=True)
class LinkKey:
    """Findings of one target and kind that have the same key are one fault."""

    rule: str
    """A name in `sameness.links.RULES`."""
    values: tuple[str, ...]
