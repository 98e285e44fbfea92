"""Scores the signatures and the links of a corpus against labels.

A file of labels has a line for each cause: its name, a colon, and the ids of its findings.
"""

import argparse
from collections import defaultdict
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from convfuzz.corpus.store import Corpus
from convfuzz.sameness.grouping import Grouping


class Score(NamedTuple):
    entries: int
    causes: int
    false_joins: int
    """Causes that share an entry with another, less one for each such entry."""
    false_splits: int
    """Entries beyond the first over which a cause is spread."""
    precision: float
    """Of the pairs of findings in one entry, the share that have one cause."""
    recall: float


def read_labels(*files):
    lines = (line.partition("#")[0] for file in files for line in Path(file).read_text().splitlines())
    return {id: name for name, _, ids in (line.partition(":") for line in lines) for id in ids.split()}


def score(groups, labels):
    places = defaultdict(set)
    for place, ids in enumerate(groups):
        for id in ids:
            places[labels[id]].add(place)
    joined = {pair for ids in groups for pair in combinations(sorted(ids), 2)}
    every = sorted(id for ids in groups for id in ids)
    same = {(one, other) for one, other in combinations(every, 2) if labels[one] == labels[other]}
    return Score(
        len(groups),
        len(places),
        sum(len({labels[id] for id in ids}) - 1 for ids in groups),
        sum(len(found) - 1 for found in places.values()),
        round(len(joined & same) / len(joined), 2) if joined else 1.0,
        round(len(joined & same) / len(same), 2) if same else 1.0,
    )


def levels(*locations):
    """The findings' ids as their signatures group them, and as their links do. Users' words are left out."""
    grouping = Grouping(finding for each in locations for finding in Corpus.open(str(each)).findings())
    by_signature = defaultdict(list)
    for id, known in grouping.known.items():
        by_signature[known.signature].append(id)
    return list(by_signature.values()), [[each.id for each in fault] for fault in grouping.faults()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+")
    parser.add_argument("--labels", default=Path(__file__).parents[1] / "tests/triage/labelled/causes.txt")
    options = parser.parse_args()
    labels = read_labels(options.labels)
    signatures, faults = levels(*options.corpora)
    for ids in faults:
        print(" ".join(sorted({labels.get(id, f"unlabelled:{id}") for id in ids})), f"({len(ids)}: {ids[0]})")
    print(f"signatures: {score(signatures, labels)}\nlinks:      {score(faults, labels)}")


if __name__ == "__main__":
    main()
