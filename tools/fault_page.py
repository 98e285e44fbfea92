"""Rewrites the tables of the fault pages and the README's counts, and keeps each fault's description."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from fault_counts import Census, Class, class_of

from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.errors import UserError
from convfuzz.generate.layers.words import error_words
from convfuzz.records.fault import Fault
from convfuzz.records.layer_run import LayerRun
from convfuzz.targets.registry import KINDS, kind_of
from convfuzz.views.titles import title

PAGE, LIBRARY_PAGES, README = "docs/faults.md", "docs/faults", "README.md"
_BLOCK = re.compile(r"^<!-- ([\w-]+) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)
_ROW = re.compile(r"^\| ([0-9a-f]{12}) \| `[^`]*` \| (.*?) \|", re.MULTILINE)
_HEADLINE = re.compile(r"^- convfuzz comes with .*$", re.MULTILINE)
_COUNTED = (
    "wrong values, memory errors, crashes",
    "error statuses",
    "lesser faults",
    "undecided",
    "seen to pass",
)


def rewritten(root: Path) -> dict[str, str]:
    """The pages and the README, by their paths, as the corpus in the checkout at `root` would have them."""
    corpus = Corpus.open(str(root / "corpus"))
    faults, history = catalog.faults(corpus), catalog.history(corpus)
    targets = sorted({each.target for each in faults}, key=lambda each: KINDS.index(kind_of(each)))
    censuses = [Census(target, faults, history) for target in targets]
    written, readme = descriptions(root), (root / README).read_text()
    if not _HEADLINE.search(readme):
        raise UserError(f'{README} has lost its line that begins "- convfuzz comes with".')
    blocks = {f"{LIBRARY_PAGES}/{each.target}.md": {"faults": _tables(each, written)} for each in censuses}
    blocks[PAGE] = {"versions": _versions(censuses), "layers": _layers(faults)}
    texts = {name: _filled(root / name, own) for name, own in blocks.items()}
    return texts | {README: _HEADLINE.sub(lambda _: _headline(censuses), readme)}


def descriptions(root: Path) -> dict[str, str]:
    """What the libraries' pages say of each fault, by its id."""
    pages = (root / LIBRARY_PAGES).glob("*.md")
    return dict(row for page in pages for row in _ROW.findall(page.read_text()))


def _filled(page: Path, blocks: Mapping[str, str]) -> str:
    text = page.read_text() if page.exists() else ""
    if missing := blocks.keys() - set(_BLOCK.findall(text)):
        raise UserError(f"Add the lines `<!-- {min(missing)} -->` and `<!-- end -->` to {page}.")
    return _BLOCK.sub(lambda old: f"<!-- {old[1]} -->\n{blocks[old[1]]}\n<!-- end -->", text)


def _headline(censuses: Sequence[Census]) -> str:
    counts = {_library(each, str(each.newest)): each.count(each.newest) for each in censuses}
    serious = ", ".join(f"{count.serious} in {name}" for name, count in counts.items() if count.serious)
    errors = ", ".join(f"{count.errors} in {name}" for name, count in counts.items() if count.errors)
    return (
        f"- convfuzz comes with [faults that give wrong values, memory errors or crashes]({PAGE}): {serious}."
        + f" Others only return an error status: {errors}." * bool(errors)
    )


def _library(census: Census, version: str = "") -> str:
    """Its title and a version, with the device where two targets share that title."""
    name = kind_of(census.target).title
    device = "on CUDA" if census.faults[0].smallest.environment.on_gpu else "on the CPU"
    is_shared = sum(each.title == name for each in KINDS) > 1
    return " ".join(filter(None, (name, version, device * is_shared)))


def _versions(censuses: Sequence[Census]) -> str:
    rows = []
    for census in censuses:
        link = f"[{_library(census)}](faults/{census.target}.md)"
        for version in reversed(census.versions):
            count, passing = census.count(version), ", ".join(census.passing(version))
            rows.append([link, version, count.serious, count.errors, count.lesser, count.undecided, passing])
            link = ""
    return _table(["library", "version", *_COUNTED], rows)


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


def _tables(census: Census, written: Mapping[str, str]) -> str:
    parts = []
    for each in Class:
        if faults := [fault for fault in census.faults if class_of(fault) is each]:
            rows = [_row(census, fault, written.get(fault.id) or title(fault)) for fault in faults]
            parts.append(f"\n## {each}\n{_table(list(rows[0]), [list(row.values()) for row in rows])}")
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
