"""Brings faults or replays of a corpus into the one that comes with convfuzz, and rewrites the counts.

ship.py CORPUS ID...      these faults, with their hits, links and replays
ship.py CORPUS --replays  its replays of the findings that are shipped
ship.py CORPUS --mapped   its newer regions and published layers of the findings that are shipped
ship.py                   only rewrites the fault pages and the README
"""

import argparse
import re
import sys
import tempfile
from collections.abc import Collection, Sequence
from dataclasses import fields, is_dataclass, replace
from pathlib import Path
from typing import Any

import fault_page

from convfuzz.corpus import catalog, upkeep
from convfuzz.corpus.store import Corpus
from convfuzz.errors import UserError
from convfuzz.records.environment import Environment
from convfuzz.records.layer_run import distinct
from convfuzz.records.region import Region

# Enough for the picture of a campaign's progress.
CHECKPOINTS = 12
_FOLDERS = re.compile(r"(?<![\w.:+/-])(?:/[\w.+@-]+)+/")


def anonymous(value: Any) -> Any:
    """A record without the finder's folders and GPU ids. No record has a field for a host's name."""
    if isinstance(value, Environment):
        return replace(value, libraries=tuple(Path(file).name for file in value.libraries), unit="")
    if is_dataclass(value) and not isinstance(value, type):
        old = {each.name: getattr(value, each.name) for each in fields(value)}
        changes = {name: new for name, each in old.items() if (new := anonymous(each)) != each}
        return replace(value, **changes) if changes else value
    if type(value) is tuple:
        return tuple(map(anonymous, value))
    return _FOLDERS.sub("", value) if type(value) is str else value


def stage_faults(source: Corpus, ids: Collection[str], shipped: Corpus, stage: Corpus) -> None:
    """`ids` are those of findings. What is shipped already of them stays as it is."""
    held = {(each.id, each.environment.id) for each in shipped.sightings()}
    signed = {each.id: each for each in (*source.findings(), *shipped.findings())}
    findings = [
        replace(each, signature=own.signature, keys=own.keys, links=own.links)
        for each in source.sightings()
        if each.id in ids and (each.id, each.environment.id) not in held and (own := signed[each.id])
    ]
    stage.add_findings(map(anonymous, findings))
    stage.add_hits((anonymous(failure), id) for failure, id in source.every_hit() if id in ids)
    stage.add_links(anonymous(each) for each in source.links() if {each.one, each.other} <= set(ids))
    for campaign in {each.campaign for each in findings}:
        for checkpoint in source.checkpoints(campaign, most=CHECKPOINTS):
            stage.add_checkpoint(replace(checkpoint, state=""))


def stage_replays(source: Corpus, ids: Collection[str], shipped: Corpus, stage: Corpus) -> None:
    held = {(each.finding, each.environment.id, each.at) for each in shipped.replays()}
    new = (each for each in source.replays() if (each.finding, each.environment.id, each.at) not in held)
    stage.add_replays(anonymous(each) for each in new if each.finding in ids)


def stage_mapped(source: Corpus, shipped: Corpus, stage: Corpus) -> None:
    """Layers are added to those that are shipped. A region replaces one that has fewer samples."""
    theirs = {each.id: anonymous(each) for each in source.findings()}
    for own in (each for each in shipped.findings() if each.id in theirs):
        other = theirs[own.id]
        region = max(own.region, other.region, key=_samples)
        newer = replace(own, region=region, seen_in=distinct(own.seen_in + other.seen_in))
        if (newer.region, len(newer.seen_in)) != (own.region, len(own.seen_in)):
            stage.add_findings([newer])


def _samples(region: Region) -> int:
    limit = region.limit
    return sum(len(each.samples) for each in region.sweeps) + (
        len(limit.failing + limit.spared) if limit else 0
    )


def ship(
    source: Corpus, named: Sequence[str], every_replay: bool, shipped: Corpus, mapped: bool = False
) -> dict[str, int]:
    """Counts the rows added to each table. Marks stay behind: they would change others' exit statuses."""
    faults = catalog.faults(source)
    ids = {each for id in named for each in catalog.pick(faults, id, source.location).ids}
    replayed = ids | {each.id for each in shipped.findings() if every_replay}
    with tempfile.TemporaryDirectory() as folder:
        stage = Corpus.open(folder, write=True)
        stage_faults(source, ids, shipped, stage)
        stage_replays(source, replayed, shipped, stage)
        if mapped:
            stage_mapped(source, shipped, stage)
        if source.damaged:
            raise UserError(f"{source.location} is damaged: {min(source.damaged)}. Nothing was shipped.")
        return upkeep.merge(stage, shipped)


def rewrite(root: Path) -> None:
    before = fault_page.descriptions(root)
    for name, text in fault_page.rewritten(root).items():
        (root / name).write_text(text)
    after = fault_page.descriptions(root)
    for id in sorted(after.keys() - before.keys()):
        print(f"{id} has a new row in {fault_page.LIBRARY_PAGES}/. Describe it there. It says: {after[id]}")
    for id in sorted(before.keys() - after.keys()):
        print(f"{id} is now part of another fault, and its row is gone. It said: {before[id]}")


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", nargs="?", metavar="CORPUS")
    parser.add_argument("ids", nargs="*", metavar="ID")
    parser.add_argument("--replays", action="store_true")
    parser.add_argument("--mapped", action="store_true")
    parser.add_argument("--checkout", type=Path, default=Path(__file__).parents[1])
    options = parser.parse_intermixed_args(arguments)
    if bool(options.source) != bool(options.ids or options.replays or options.mapped):
        parser.error("give a corpus with ids, --replays or --mapped, or nothing at all")
    if options.source:
        shipped = Corpus.open(str(options.checkout / "corpus"), write=True)
        added = ship(Corpus.open(options.source), options.ids, options.replays, shipped, options.mapped)
        print("Added", ", ".join(f"{name} {rows:,}" for name, rows in added.items() if rows) or "nothing")
    rewrite(options.checkout)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except UserError as error:
        sys.exit(str(error))
