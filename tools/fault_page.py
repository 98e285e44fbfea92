"""Rewrites the tables of docs/faults.md and the README's counts, and keeps each fault's description."""

import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from fault_counts import Census, Class, Count, class_of

from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.errors import UserError
from convfuzz.generate.layers.words import error_words
from convfuzz.records.fault import Fault
from convfuzz.records.layer_run import LayerRun
from convfuzz.targets.registry import KINDS, kind_of
from convfuzz.views.titles import title

PAGE, README = "docs/faults.md", "README.md"
_BLOCK = re.compile(r"^<!-- ([\w-]+) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)
_ROW = re.compile(r"^\| ([0-9a-f]{12}) \| `[^`]*` \| (.*?) \|", re.MULTILINE)
_HEADLINE = re.compile(r"^- convfuzz comes with .*$", re.MULTILINE)
_NEWEST, _LAYERS = "newest", "layers"
_COUNTED = ("wrong values, memory errors, crashes", "error statuses", "lesser faults", "pass", "undecided")


def rewritten(root: Path) -> dict[str, str]:
    """The two files as the corpus in the checkout at `root` would have them."""
    corpus = Corpus.open(str(root / "corpus"))
    faults, history = catalog.faults(corpus), catalog.history(corpus)
    targets = sorted({each.target for each in faults}, key=lambda each: KINDS.index(kind_of(each)))
    censuses = [Census(target, faults, history) for target in targets]
    page, readme = ((root / name).read_text() for name in (PAGE, README))
    written = descriptions(page)
    blocks = {each.target: _section(each, written) for each in censuses}
    blocks[_NEWEST] = _counts((_newest_name(each), each.count(each.newest)) for each in censuses)
    blocks[_LAYERS] = _layers(faults)
    if missing := blocks.keys() - set(_BLOCK.findall(page)):
        raise UserError(f"Add the lines `<!-- {min(missing)} -->` and `<!-- end -->` to {PAGE}.")
    if not _HEADLINE.search(readme):
        raise UserError(f'{README} has lost its line that begins "- convfuzz comes with".')
    return {
        PAGE: _BLOCK.sub(lambda old: f"<!-- {old[1]} -->\n{blocks.get(old[1], '')}\n<!-- end -->", page),
        README: _HEADLINE.sub(lambda _: _headline(censuses), readme),
    }


def descriptions(page: str) -> dict[str, str]:
    """What the page says of each fault, by its id."""
    return dict(_ROW.findall(page))


def _headline(censuses: Sequence[Census]) -> str:
    counts = {_newest_name(each): each.count(each.newest) for each in censuses}
    serious = ", ".join(f"{count.serious} in {name}" for name, count in counts.items() if count.serious)
    errors = ", ".join(f"{count.errors} in {name}" for name, count in counts.items() if count.errors)
    return (
        f"- convfuzz comes with [faults that give wrong values, memory errors or crashes]({PAGE}): {serious}."
        + f" Others only return an error status: {errors}." * bool(errors)
    )


def _newest_name(census: Census) -> str:
    name = kind_of(census.target).title
    return f"{name} {census.newest}" + f" (`{census.target}`)" * (
        name.lower().replace(" ", "") != census.target
    )


def _counts(rows: Iterable[tuple[object, Count]]) -> str:
    return _table(["version", *_COUNTED], [[name, *count] for name, count in rows])


def _layers(faults: Sequence[Fault]) -> str:
    """The faults that a published layer meets, worst first, each with its first layer."""
    rows = [
        (
            f"`{fault.id}`",
            f"{seen.model}, `{seen.layer}`",
            f"`{seen.run.case}`",
            error_words(seen.run),
            _build(seen),
        )
        for fault in faults
        for seen in fault.seen_in[:1]
    ]
    total = sum(not each.withdrawn for each in faults)
    count = f"A published layer was seen to meet {len(rows)} of the {total} faults."
    return f"{count}\n" + _table(["fault", "layer", "case", "what happens", "on"], rows) * bool(rows)


def _build(seen: LayerRun) -> str:
    return f"{kind_of(seen.environment.target).title} {seen.environment.version}, {seen.environment.device}"


def _section(census: Census, written: Mapping[str, str]) -> str:
    parts = [_counts((each, census.count(each)) for each in census.versions)] * (len(census.versions) > 1)
    for each in Class:
        if faults := [fault for fault in census.faults if class_of(fault) is each]:
            rows = [_row(census, fault, written.get(fault.id) or title(fault)) for fault in faults]
            parts.append(f"\n### {each}\n{_table(list(rows[0]), [list(row.values()) for row in rows])}")
    return "".join(parts)


def _row(census: Census, fault: Fault, description: str) -> dict[str, str]:
    row = {"id": fault.id, "smallest case": f"`{fault.smallest.run.case}`", "what happens": description}
    if fault.withdrawn:
        return row
    row["picked"] = {0: "first", None: "no"}.get(fault.best_rank, "offered")
    if not fault.smallest.environment.on_gpu:
        # A CPU is named as in "AMD EPYC (avx2)".
        levels = {each.rpartition("(")[2].rstrip(")") for each in census.failing_devices(fault)}
        row["seen on"] = ", ".join(sorted(levels))
    return row | {str(each): census.state(fault, each) for each in census.versions}


def _table(head: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    lines = [f"| {' | '.join(map(str, cells))} |" for cells in (head, *rows)]
    return "\n".join(["", lines[0], "|---" * len(head) + "|", *lines[1:], ""])
