"""What commands need before they can run a stored case: its target, and the user's own tensors."""

import contextlib
import dataclasses
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from pathlib import Path

from convfuzz.account import Account
from convfuzz.case import tensors
from convfuzz.case.case import Case
from convfuzz.case.kinds import Fuse, Op, Role
from convfuzz.errors import UserError
from convfuzz.records.fault import Fault
from convfuzz.targets import registry
from convfuzz.targets.registry import resolve
from convfuzz.targets.spec import TargetSpec
from convfuzz.views.next_steps import target_option

# A word of a command that was pasted without quotes.
_FLAG = re.compile(r"-\S+")
# The programs of such commands. Their files are no input.
_PROGRAM = re.compile(r"(python[\d.]*|benchdnn|miopendriver)(\.exe)?|.*\.py", re.IGNORECASE)
# Quoted, yet only the rest of the text before it: keys of a case, or the size of a layer's input.
_SEQUEL = re.compile(r"\w+ ?=|torch\.Size")


def read_arguments(
    arguments: Sequence[str], notice: Callable[[str], None], account: Account | None = None
) -> Iterator[Case]:
    """The cases in a command's arguments: files, quoted texts, and the words of unquoted ones."""
    from convfuzz.importers.read import read_cases

    for source in _sources(arguments):
        yield from read_cases(source, notice, account)


def _sources(arguments: Sequence[str]) -> list[str]:
    """Joins only the arguments that make up one text. Readers pass over whatever stands before a record."""
    from convfuzz.importers.read import PATH

    sources: list[str] = []
    in_text = after_quoted = False
    for place, argument in enumerate(arguments):
        is_quoted = len(argument.split()) > 1
        is_input = argument == "-" or _is_file(argument) or bool(PATH.fullmatch(argument))
        is_program = not is_quoted and _PROGRAM.fullmatch(Path(argument).name)
        if _FLAG.fullmatch(argument) or (is_program and any(map(_FLAG.fullmatch, arguments[place:]))):
            # Any file may be a flag's value, so a command takes all that follows.
            head = [sources.pop()] if in_text and not _starts_a_line(sources[-1]) else []
            return [*sources, " ".join([*head, *arguments[place:]])]
        is_apart = (is_quoted or after_quoted) and not _SEQUEL.match(argument)
        if in_text and not (is_input or is_apart or _starts_a_line(argument)):
            sources[-1] += f" {argument}"
        else:
            sources.append(argument)
            in_text, after_quoted = not is_input, is_quoted
    return sources


def _is_file(text: str) -> bool:
    return os.path.isfile(text)  # noqa: PTH113 (Path.is_file raises for a long pasted text.)


def _starts_a_line(text: str) -> bool:
    return text.strip().lower().partition(" ")[0] in list(Op)


def one_case(
    arguments: Sequence[str], notice: Callable[[str], None], taker: str, account: Account | None = None
) -> Case:
    """The only case given. `taker` starts the error if there are more, as in "burn repeats"."""
    cases = read_arguments(arguments, notice, account)
    case = next(cases)
    if next(cases, None):
        raise UserError(f"{taker} one case, and the input has several.")
    return case


def hold_tensors(corpus_location: str, cases: Iterable[Case]) -> None:
    """Loads what the cases name with data=file:HASH. The corpus is opened only if one does."""
    for digest in {tensors.digest_of(case) for case in cases}:
        if digest and not tensors.is_held(digest):
            tensors.unpack(digest, stored_tensors(corpus_location, digest))


def hold_fault_tensors(corpus_location: str, faults: Iterable[Fault]) -> list[Case]:
    """Loads the tensors of every case that a command may run for these faults, and returns those cases."""
    cases = [case for fault in faults for finding in fault.findings for case in finding.cases]
    hold_tensors(corpus_location, cases)
    return cases


def stored_tensors(corpus_location: str, digest: str) -> bytes:
    from convfuzz.corpus.store import Corpus  # Slow to import, and `check` seldom needs it.

    corpus = Corpus.open(corpus_location)
    if (packed := corpus.get_tensors(digest)) is None:
        raise UserError(f"The corpus {corpus.location} has no tensors {digest}. Name theirs with --corpus.")
    return packed


def adopt_tensors(
    corpus_location: str, case: Case, files: Iterable[Path], notice: Callable[[str], None] = lambda _: None
) -> Case:
    """`case` with the arrays in `files` as its data. The corpus keeps them, so that its line runs later."""
    from convfuzz.corpus.store import Corpus

    arrays = {name: each for file in files for name, each in tensors.read_arrays(file).items()}
    adopted = tensors.adopt(case, arrays)
    if Role.BIAS in arrays and case.op is Op.FWD and case.fuse is Fuse.NONE:
        notice("The tensors hold a bias, which this case doesn't add. To add it, write fuse=bias.")
    corpus = Corpus.open(corpus_location, write=True)
    corpus.put_tensors(tensors.digest_of(adopted) or "", tensors.pack(adopted))
    return adopted


def spec_for(label: str, target: str | None, library: Path | None) -> TargetSpec:
    """The target of a stored fault. A corpus never makes us load a file, so a function is named again."""
    if target is None and label not in registry.names():
        raise UserError(f"This is a fault of a function. Name its file with{target_option(label)}.")
    spec = known_as([label], resolve(target or label, library))
    if spec.label != label:
        raise UserError(f"This is a fault of {label}, not of {spec.label}. Use{target_option(label)}.")
    return spec


def known_as(labels: Collection[str], spec: TargetSpec, baseline: TargetSpec | None = None) -> TargetSpec:
    """A function under the one of a corpus's `labels` that it or its baseline has there, if there is one."""
    if not spec.kind.is_users_code:
        return spec
    from convfuzz.corpus.upgrades import released_label  # Slow to import.

    own = (spec.label, baseline.label if baseline else "", released_label(spec.label))
    return dataclasses.replace(spec, alias=next((each for each in own if each in labels), spec.label))


def labelled_in(location: str, spec: TargetSpec) -> TargetSpec:
    """As `known_as`, for a corpus that need not exist yet."""
    from convfuzz.corpus.store import Corpus

    with contextlib.suppress(UserError):
        return known_as(Corpus.open(location).targets(), spec) if spec.kind.is_users_code else spec
    return spec


def with_baseline(labels: Collection[str], spec: TargetSpec, baseline: Path) -> tuple[TargetSpec, TargetSpec]:
    """The two builds of one target. They share a label, though a function's two files may differ in name."""
    older = registry.resolve_baseline(spec, baseline)
    spec = known_as(labels, spec, older)
    return spec, dataclasses.replace(older, alias=spec.alias)
