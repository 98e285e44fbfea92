"""`convfuzz check`: runs cases on every plan, and says whether a difference is a bug or rounding."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import asdict
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Annotated

import typer

from convfuzz.account import Account
from convfuzz.case.case import Case
from convfuzz.cli.options import (
    DEFAULT_CORPUS,
    CorpusOption,
    JsonOption,
    LibraryOption,
    TargetOption,
    VerboseOption,
    repeated,
)
from convfuzz.cli.output import Output, warn, working
from convfuzz.commands.check import declared_traits, given_cases, input_hashes, judge_file, weigh
from convfuzz.corpus import catalog
from convfuzz.errors import UserError
from convfuzz.records.kind import Kind
from convfuzz.records.run import Run, Verdict, by_rank
from convfuzz.runner.sandbox import Sandbox
from convfuzz.sameness.standing import is_fault
from convfuzz.targets.base import OFFERED
from convfuzz.targets.registry import kind_of, resolve
from convfuzz.triage.checked import case_entry, checked_runs, every_plan, screen
from convfuzz.triage.naming import ShippedNamer
from convfuzz.views.facts import run_record, shipped_sentence
from convfuzz.views.titles import explanation, kind_words
from convfuzz.words import some

_MOST_NAMED = 4
# For each failing run that a shipped fault explains, that fault's id.
_Shipped = Mapping[Run, str | None]


def command(
    source: Annotated[
        list[str],
        typer.Argument(
            metavar="CASE|FILE|-", help="A case, a file of cases, a log or another tool's command line."
        ),
    ],
    target: TargetOption = None,
    library: LibraryOption = None,
    plans: Annotated[
        str, typer.Option(help="all, or offered: the library's own choices, if precompiled or its first.")
    ] = "all",
    tensor_files: Annotated[
        list[Path] | None,
        typer.Option(
            "--tensors", help="Your own data: an .npz with x, w, y or bias, or x.npy, w.npy and so on."
        ),
    ] = None,
    result: Annotated[
        Path | None, typer.Option(help="Judge this .npy as the result, instead of running a target.")
    ] = None,
    declare: Annotated[
        list[str] | None, typer.Option(help="The plan behind --result uses fft, winograd or reduced-sums.")
    ] = None,
    verbose: VerboseOption = False,
    corpus: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Run cases on every plan and explain the verdicts."""
    if plans.lower() not in ("all", "offered"):
        raise UserError(f"--plans takes all or offered, not {plans!r}.")
    if declare and not result:
        raise UserError("--declare says how a --result was computed. A target's plans declare their own.")
    out, account, verdicts, failing = Output(as_json), Account(), Counter[Verdict](), list[Run]()
    cases = given_cases(source, tensor_files, bool(result), corpus, warn, account)
    first = next(cases)  # A mistake in the input shows before a target starts.

    def enter(target: str, case: Case, runs: list[Run], known: _Shipped) -> None:
        account.add("case", case_entry(target, case, runs), case)
        verdicts.update(run.verdict for run in runs)
        if not failing:
            failing.extend(run for run in runs if run.verdict.fails)
        _say_case(out, case, runs, known, target, verbose)

    with working("Checking") as doing:
        if result:
            weigh(first, False, warn)
            enter("given", first, [judge_file(first, result, declared_traits(declare or ()))], {})
        else:
            with Sandbox(spec := resolve(target, library)) as sandbox:
                out.say(f"Target: {sandbox.environment.label}", "dim")
                namer = cache(lambda: ShippedNamer(sandbox, catalog.shipped_faults()))  # Once one fails.
                for case in chain([first], cases):
                    weigh(case, sandbox.environment.on_gpu, warn)
                    doing(str(case))
                    scope = every_plan(case) if plans.lower() == "all" else OFFERED
                    runs = checked_runs(sandbox, screen(sandbox, case, scope))
                    faulty = (run for run in runs if is_fault(spec.label, run))
                    enter(spec.label, case, runs, {run: namer().name(run) for run in faulty})
    out.say(f"\nRuns: {', '.join(f'{count:,} {verdict}' for verdict, count in verdicts.most_common())}.")
    if failing and not result:
        line = shlex.quote(str(min(failing, key=by_rank).pinned))
        out.say(f"Next: convfuzz minimize {line}{repeated(target, library, corpus)}")
    out.finish(account.ending())


def _say_case(out: Output, case: Case, runs: list[Run], known: _Shipped, target: str, verbose: bool) -> None:
    hashes = input_hashes(case) if verbose or out.as_json else {}
    out.say(f"\n{case}", "bold")
    for run in runs if out.as_json else ():
        out.record(_record(run, target, hashes) | {"known": known.get(run)})
    for alike in _alike(runs, known, target, verbose):
        _describe(out, alike, target, verbose)
        if id := known.get(alike[0]):
            out.say(f"    {shipped_sentence(id)}")
    if verbose and hashes:
        out.say(f"  inputs: {', '.join(f'{role} {digest}' for role, digest in hashes.items())}", "dim")


def _standing(run: Run, target: str) -> tuple[Kind | None, str]:
    """A failing run's kind and, unless it is a defect, the library's documented limit."""
    if not run.verdict.fails:
        return None, ""
    kind, promise = kind_of(target).promises.standing(run)
    return kind, "" if kind is Kind.DEFECT else str(promise)


def _alike(runs: list[Run], known: _Shipped, target: str, verbose: bool) -> list[list[Run]]:
    """Plans with one verdict stand together, or with `verbose` those that agree bit for bit. Worst first."""
    groups: dict[tuple[object, ...], list[Run]] = defaultdict(list)
    for run in runs:
        bits = run.evidence.result_hash if run.evidence else run.detail
        apart = bits if verbose else "" if run.verdict.fails else run.detail
        groups[run.verdict, _standing(run, target), known.get(run), apart].append(run)
    order = [*Kind, None]
    return sorted(groups.values(), key=lambda each: (order.index(_standing(each[0], target)[0]), -len(each)))


def _describe(out: Output, alike: list[Run], target: str, verbose: bool) -> None:
    alike = sorted(alike, key=by_rank)
    # The failing plan that is picked soonest says most, or else the one that comes closest to its bound.
    closest = max(alike, key=lambda each: each.evidence.max_ratio if each.evidence else 0)
    run = alike[0] if closest.verdict.fails else closest
    names = [f"{each.plan}{' (first choice)' if each.rank == 0 and len(alike) > 1 else ''}" for each in alike]
    listed = some(names, len(names) if verbose else _MOST_NAMED, ", ") or "every plan"
    style = "red" if run.verdict.fails else "green" if run.verdict is Verdict.PASS else "yellow"
    out.say(f"  {run.verdict}: {listed}", style)
    kind, limit = _standing(run, target)
    sentences = [*(kind_words(kind, limit) if kind else ()), *explanation(run, kind)]
    if run.verdict.fails and run.plan and kind_of(target).is_library:
        sentences.append(_offer_words(run.rank))
    for sentence in sentences:
        out.say(f"    {sentence}")
    if verbose and run.evidence:
        agree = f", the same from all {len(alike)} plans" if len(alike) > 1 else ""
        out.say(f"    result {run.evidence.result_hash}{agree}", "dim")


def _offer_words(rank: int | None) -> str:
    if rank is None:
        return "The library doesn't offer this plan by itself."
    return "It is the first choice." if rank == 0 else f"The library offers it as choice {rank + 1}."


def _record(run: Run, target: str, hashes: dict[str, str]) -> dict[str, object]:
    kind, limit = _standing(run, target)
    return {
        **run_record(run),
        "kind": kind,
        "limit": limit,
        "detail": run.detail,
        "explanation": " ".join([*(kind_words(kind, limit) if kind else ()), *explanation(run, kind)]),
        "offered": run.rank is not None,
        "rank": run.rank,
        "notes": run.plan.traits.notes,
        "input_hashes": hashes,
        "evidence": asdict(run.evidence) if run.evidence else None,
    }
