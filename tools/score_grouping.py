"""Scores the signatures and the links of a corpus against labels.

A file of labels has a line for each cause: its name, a colon, and the ids of its findings.
"""

import argparse
from collections import defaultdict
from dataclasses import replace
from itertools import combinations
from pathlib import Path
from typing import NamedTuple

from convfuzz.corpus.store import Corpus
from convfuzz.sameness.grouping import Grouping
from convfuzz.sameness.links import RULES
from convfuzz.sameness.matching import Known
from convfuzz.sameness.signing import Signer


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


def levels(*locations, without=""):
    """The findings' ids as their signatures group them, and as their links do.

    They are signed anew by today's rules, less the one named. Users' words are left out.
    """
    stored = [finding for each in locations for finding in Corpus.open(str(each)).findings()]
    signer, findings = Signer(), []
    for finding in sorted(stored, key=lambda each: (each.found_at, each.id)):
        halfway = tuple(link for link in finding.links if "halfway" in link.reason and without != "halfway")
        signed = signer.sign(Known(replace(finding, links=halfway)))
        keys = tuple(key for key in signed.keys if key.rule != without)
        findings.append(replace(signed, keys=keys, links=halfway if without == "region" else signed.links))
    grouping, by_signature = Grouping(findings), defaultdict(list)
    for id, finding in grouping.findings.items():
        by_signature[finding.signature].append(id)
    return list(by_signature.values()), [[each.id for each in fault] for fault in grouping.faults()]


def joins_by_rule(location, labels):
    """For each rule, the right joins and the false ones that would be missing without it."""
    whole = score(levels(location)[1], labels)
    scores = {
        rule: score(levels(location, without=rule)[1], labels) for rule in (*RULES, "region", "halfway")
    }
    return {
        rule: (each.false_splits - whole.false_splits, whole.false_joins - each.false_joins)
        for rule, each in scores.items()
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("corpora", nargs="+")
    parser.add_argument("--labels", default=Path(__file__).parents[1] / "tests/triage/labelled/causes.txt")
    parser.add_argument(
        "--rules", action="store_true", help="what each rule joins in each corpus: right/false"
    )
    options = parser.parse_args()
    labels = read_labels(options.labels)
    if options.rules:
        columns = [joins_by_rule(each, labels) for each in options.corpora]
        for rule in columns[0]:
            print(f"{rule:10}", *("{}/{}".format(*column[rule]) for column in columns))
        return
    signatures, faults = levels(*options.corpora)
    for ids in faults:
        print(" ".join(sorted({labels.get(id, f"unlabelled:{id}") for id in ids})), f"({len(ids)}: {ids[0]})")
    if any(id not in labels for ids in faults for id in ids):
        raise SystemExit(f"There is no score until {options.labels} has every finding.")
    print(f"signatures: {score(signatures, labels)}\nlinks:      {score(faults, labels)}")


if __name__ == "__main__":
    main()
