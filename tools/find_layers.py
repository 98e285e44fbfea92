"""Looks for published layers that meet each fault of a target in a corpus, side by side, and stores them.

convfuzz corpus merge shipped --corpus DIR
find_layers.py DIR --target cudnn --seconds 150
ship.py DIR --mapped
"""

import argparse
import sys
import time
from collections.abc import Sequence
from concurrent.futures import as_completed
from dataclasses import replace
from functools import partial

from convfuzz.commands.inputs import spec_for
from convfuzz.commands.mapping import mapped_here
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.errors import UserError
from convfuzz.generate.layers.words import layer_sentence
from convfuzz.records.fault import Fault
from convfuzz.records.finding import Finding
from convfuzz.runner.pool import SandboxPool
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.candidates import layers_in_region
from convfuzz.sameness.matching import Known
from convfuzz.triage.layers import with_layers
from convfuzz.views.titles import region_words

# What is under way as the time ends gets this long to confirm what it has found.
_GRACE_SECONDS = 15.0


def has_candidates(fault: Fault) -> bool:
    on_gpu = fault.smallest.environment.on_gpu
    return any(next(layers_in_region(Known(each), on_gpu), None) for each in fault.findings)


def search(fault: Fault, seconds: float, end: float, maps: bool, sandbox: Sandbox) -> list[Finding]:
    """The findings to store. One that is mapped is stored as seen here, wherever it was found."""
    mapped = []
    if maps:
        finding = mapped_here(sandbox, fault, seconds, lambda notice: print(f"{fault.id}: {notice}"))
        mapped = [replace(finding, environment=sandbox.environment)]
        print(f"{fault.id}: {region_words(finding)}", flush=True)
        fault = fault.having(mapped)
    try:
        return [*mapped, *with_layers(sandbox, fault, min(seconds, end - time.monotonic()))]
    finally:
        sandbox.restart_if_spoiled(lambda _: True)


def main(arguments: Sequence[str]) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("corpus")
    parser.add_argument("ids", nargs="*", metavar="ID", help="only these faults")
    parser.add_argument("--target", required=True)
    parser.add_argument("--library")
    parser.add_argument("--seconds", type=float, default=150, help="for all the faults together")
    parser.add_argument("--workers", type=int, default=6)
    parser.add_argument("--map", action="append", default=[], metavar="ID", help="map this fault first")
    options = parser.parse_intermixed_args(arguments)
    end, corpus = time.monotonic() + options.seconds, Corpus.open(options.corpus, write=True)
    known = [each for each in catalog.faults(corpus) if each.target == options.target and not each.withdrawn]
    to_map, named = (
        [catalog.pick(known, id, corpus.location) for id in ids] for ids in (options.map, options.ids)
    )
    others = [each for each in named or known if each not in to_map and has_candidates(each)]
    print(
        f"Of {len(known)} faults, {len(to_map) + len(others)} may have layers in their regions.", flush=True
    )
    each_seconds = options.seconds * min(0.5, options.workers / max(1, len(to_map) + len(others)))
    with SandboxPool(spec_for(options.target, None, options.library), options.workers) as pool:
        tasks = {
            pool.submit(
                partial(search, fault, options.seconds / 2 if maps else each_seconds, end, maps)
            ): fault
            for maps, faults in ((True, to_map), (False, others))
            for fault in faults
        }
        try:
            for task in as_completed(list(tasks), end + _GRACE_SECONDS - time.monotonic()):
                fault = tasks.pop(task)
                if error := task.exception():
                    print(f"{fault.id}: not searched. {error}", flush=True)
                    continue
                corpus.add_findings(found := task.result())
                layers = [each.seen_in[0] for each in found if each.seen_in]
                print(
                    f"{fault.id}: {layer_sentence(layers[-1]) if layers else 'none was seen here.'}",
                    flush=True,
                )
        except TimeoutError:
            print(f"The time ended for {', '.join(each.id for each in tasks.values())}.", flush=True)


if __name__ == "__main__":
    try:
        main(sys.argv[1:])
    except UserError as error:
        sys.exit(str(error))
