"""Gives a new finding its signature, keys and links. They are stored with it, and never worked out again."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace

from convfuzz.records.finding import Finding
from convfuzz.records.link import Link, LinkSource
from convfuzz.records.signature import Signature
from convfuzz.sameness import links
from convfuzz.sameness.matching import Known
from convfuzz.sameness.needs import distinctive, need_texts
from convfuzz.sameness.symptoms import message
from convfuzz.targets.registry import kind_of

# A finding's region is compared with those of this many others on each engine, which keeps signing linear.
_MOST_COMPARED = 32


class Signer:
    """Signs findings one after another. `earlier` are those that are signed already."""

    def __init__(self, earlier: Iterable[Finding] = ()) -> None:
        self._signed: dict[str, Finding] = {}
        self._on_engine: dict[tuple[str, ...], dict[Signature | None, Known]] = defaultdict(dict)
        for finding in earlier:
            self._keep(Known(finding), finding)

    def sign(self, known: Known) -> Finding:
        """A finding that was signed before keeps its signature, its keys and its original case."""
        finding = known.finding
        if first := self._signed.get(finding.id):
            every = {(each.one, each.other): each for each in (*finding.links, *first.links)}
            merged = tuple(every.values())
            return replace(
                finding, original=first.original, signature=first.signature, keys=first.keys, links=merged
            )
        signed = replace(finding, signature=signature_of(known), keys=links.link_keys(known))
        return self._keep(known, replace(signed, links=(*finding.links, *self.region_links(known))))

    def region_links(self, known: Known) -> Iterator[Link]:
        """From each earlier finding that lies in this one's region, or in whose region this one lies."""
        finding = known.finding
        for other in dict.fromkeys(each for alike in self._alike(known) for each in alike.values()):
            for wide, narrow in ((other, known), (known, other)):
                if links.contains(wide, narrow):
                    reason = f"{narrow.finding.id} has all that {wide.finding.id} needs, on one engine"
                    ends = other.finding.id, finding.id
                    yield Link(*ends, reason, LinkSource.SAMPLES, at=finding.found_at)
                    break

    def _keep(self, known: Known, signed: Finding) -> Finding:
        self._signed[signed.id] = signed
        for alike in self._alike(known):
            if len(alike) < _MOST_COMPARED:
                alike.setdefault(signed.signature, known)
        return signed

    def _alike(self, known: Known) -> list[dict[Signature | None, Known]]:
        return [self._on_engine[known.target, known.run.case.op, engine] for engine in sorted(known.engines)]


def signature_of(known: Known) -> Signature:
    finding, run = known.finding, known.run
    kernel = kind_of(known.target).main_kernel(finding.kernels)
    # Beside a distinctive need, the others mostly tell how a case gets to this kernel. A function has none.
    telling = distinctive(known.needs) if known.is_library and not finding.history else {}
    return Signature(
        known.target,
        run.case.op.value,
        kernel or ("" if message(run) else known.family(run.engine)),
        run.verdict,
        run.cause.signal,
        message(run),
        finding.manner,
        need_texts(telling or known.needs),
        known.standing.kind,
        finding.beyond,
    )
