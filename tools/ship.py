"""Adds faults of a corpus to the one that comes with convfuzz, without the finder's folders and GPU ids."""

import argparse
from dataclasses import replace
from pathlib import Path

from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus

# Enough for the picture of a campaign's progress.
CHECKPOINTS = 12


def anonymous(record):
    names = tuple(Path(file).name for file in record.environment.libraries)
    return replace(record, environment=replace(record.environment, libraries=names, unit=""))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source")
    parser.add_argument("ids", nargs="+", metavar="ID")
    parser.add_argument("--into", default=str(Path(__file__).parents[1] / "corpus"))
    options = parser.parse_args()
    source, shipped = Corpus.open(options.source), Corpus.open(options.into, write=True)
    ids = {each for id in options.ids for each in catalog.find(source, id).ids}
    signed = {each.id: each for each in source.findings()}
    findings = [
        replace(each, signature=own.signature, keys=own.keys, links=own.links)
        for each in source.sightings()
        if each.id in ids and (own := signed[each.id])
    ]
    shipped.add_findings(map(anonymous, findings))
    shipped.add_hits((anonymous(failure), id) for failure, id in source.every_hit() if id in ids)
    shipped.add_links(each for each in source.links() if {each.one, each.other} <= ids)
    shipped.add_replays(anonymous(each) for each in source.replays() if each.finding in ids)
    for campaign in {each.campaign for each in findings}:
        for checkpoint in source.checkpoints(campaign, most=CHECKPOINTS):
            shipped.add_checkpoint(replace(checkpoint, state=""))


if __name__ == "__main__":
    main()
