"""`convfuzz corpus merge|compact|verify`, and the way in which the other commands read a corpus."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Annotated

import typer

from convfuzz.account import Exit
from convfuzz.cli.options import DEFAULT_CORPUS, CorpusOption, JsonOption, repeated
from convfuzz.cli.output import Output, warn
from convfuzz.corpus import compaction
from convfuzz.corpus.store import Corpus
from convfuzz.words import counted

_MOST_WARNINGS = 10

command = typer.Typer(help="Merge, compact or verify a corpus.", no_args_is_help=True)


@contextmanager
def opened(location: str, *, write: bool = False, make: bool = False) -> Iterator[Corpus]:
    """A corpus that exists already or, with `make`, one to write that need not.

    The damaged files that were met are named at the end, come what may.
    """
    corpus = Corpus.open(location, write=make)
    if write:
        corpus = Corpus.open(location, write=True)
    try:
        yield corpus
    finally:
        for name, cause in sorted(corpus.damaged.items())[:_MOST_WARNINGS]:
            warn(f"{name} of the corpus {corpus.location} is damaged, and was left out: {cause}.")
        if len(corpus.damaged) > _MOST_WARNINGS:
            warn(f"{len(corpus.damaged)} files are damaged in all. `convfuzz corpus verify` names them.")


def corpus_option(corpus: Corpus) -> str:
    """What a command that is printed for the user needs, to name this corpus again."""
    return repeated(None, None, corpus.location)


@command.command()
def merge(
    sources: Annotated[list[str], typer.Argument(metavar="SOURCE...", help="Folders, URIs or 'shipped'.")],
    location: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Add what other corpora hold to --corpus. They stay as they are, and merging again adds nothing."""
    from convfuzz.corpus import upkeep  # Slow to import, and `list` needs this module.

    output = Output(as_json)
    with ExitStack() as stack:
        others = [stack.enter_context(opened(source)) for source in sources]
        corpus = stack.enter_context(opened(location, make=True))
        for other in others:
            added = upkeep.merge(other, corpus)
            output.record({"source": other.location, "added": added, "damaged": other.damaged})
            output.say(f"{other.location} → {corpus.location}: {_amounts(added) or 'nothing new'}")
    if any(other.damaged for other in others):
        raise typer.Exit(Exit.FAILED)


@command.command()
def compact(location: CorpusOption = DEFAULT_CORPUS, as_json: JsonOption = False) -> None:
    """Join small files into large ones. Campaigns and readers may go on meanwhile."""
    output = Output(as_json)
    with opened(location, write=True) as corpus:
        before, after = compaction.compact(corpus.files)
        output.record({"files_before": before, "files_after": after, "damaged": corpus.damaged})
        output.say(f"{corpus.location}: {counted(before, 'file')} before, {after:,} now.")


@command.command()
def verify(location: CorpusOption = DEFAULT_CORPUS, as_json: JsonOption = False) -> None:
    """Check every file against its hash, and every reference. Exits 1 if anything is damaged or missing."""
    from convfuzz.corpus import upkeep

    output, corpus = Output(as_json), Corpus.open(location)
    rows, problems = upkeep.verify(corpus)
    for name, problem in problems.items():
        output.record({"name": name, "problem": problem})
        output.say(f"{name}: {problem}.", "red")
    output.record({"rows": rows, "problems": len(problems)})
    state = f"has {counted(len(problems), 'problem')}" if problems else "is sound"
    output.say(f"{corpus.location} {state}. Rows: {_amounts(rows) or 'none'}.")
    if problems:
        output.say(
            "The rest still opens. Delete a damaged file, and merge a copy of the corpus if you have one."
        )
        raise typer.Exit(Exit.FAILED)


def _amounts(counts: dict[str, int]) -> str:
    return ", ".join(f"{name} {count:,}" for name, count in counts.items() if count)
