"""`convfuzz burn`: repeats one case on each GPU, and reports any result that changes."""

from typing import Annotated

import typer

from convfuzz.account import PASSED, Account, Entry, Fate
from convfuzz.campaign.starting import parse_duration
from convfuzz.case.case import Case
from convfuzz.cli.options import DEFAULT_CORPUS, CorpusOption, JsonOption, LibraryOption, TargetOption
from convfuzz.cli.output import Output, warn, working
from convfuzz.commands.burn import Burn, burn_everywhere
from convfuzz.commands.inputs import hold_tensors, one_case
from convfuzz.errors import UserError
from convfuzz.records.run import Verdict
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.registry import resolve
from convfuzz.words import counted


def command(
    source: Annotated[list[str], typer.Argument(metavar="CASE")],
    count: Annotated[
        int | None, typer.Option(min=1, help="Repeats on each GPU.", show_default="1000")
    ] = None,
    duration: Annotated[str | None, typer.Option("--time", help="Such as 90s, 10m or 2h.")] = None,
    target: TargetOption = None,
    library: LibraryOption = None,
    corpus: CorpusOption = DEFAULT_CORPUS,
    as_json: JsonOption = False,
) -> None:
    """Repeat one case on each GPU, on its plan or the library's first choice, and report any change."""
    out, spec, account = Output(as_json), resolve(target, library), Account()
    case = one_case(source, warn, "burn repeats", account)
    hold_tensors(corpus, [case])
    seconds = None if duration is None else parse_duration(duration)
    if seconds == 0:
        raise UserError("--time 0 leaves no time for a repeat. Give more, or --count.")
    with Sandbox(spec) as sandbox:
        out.say(f"Target: {sandbox.environment.label}", "dim")
    with working("Burning") as doing:
        burns = burn_everywhere(spec, case, sandbox.environment.on_gpu, count, seconds, doing)
    unsure = Entry(Fate.UNCHECKED, "the check could not have failed. Use data=ints, or a deterministic plan")
    for burn in burns:
        _say_burn(out, case, burn)
        entry = Entry(Fate.FAILED) if burn.failures else PASSED if burn.verdict is Verdict.PASS else unsure
        account.add("device", entry, f"GPU {burn.gpu}" if burn.gpu else burn.device)
    if burns[0].interrupted and not account.count("device", Fate.FAILED):
        account.interrupted = "interrupted before anything failed"
    out.finish(account.ending(f"nothing failed in {counted(sum(burn.repeats for burn in burns), 'repeat')}"))


def _say_burn(out: Output, case: Case, burn: Burn) -> None:
    out.record(
        {
            "case": str(case.replace(plan=None)),
            "plan": burn.plan,
            "verdict": burn.verdict,
            "gpu": burn.gpu,
            "device": burn.device,
            "repeats": burn.repeats,
            "seconds": round(burn.seconds, 3),
            "failures": [
                {"after": n, "verdict": str(run.verdict), "detail": run.detail} for n, run in burn.failures
            ],
        }
    )
    where = burn.device if burn.gpu is None else f"GPU {burn.gpu} ({burn.device})"
    repeats = counted(burn.repeats, "repeat")
    summary = f"{where}: {burn.verdict}, {repeats} on {burn.plan} in {burn.seconds:.1f} s"
    out.say(summary, "red" if burn.failures else "green")
    lines = (f"  after {counted(n, 'repeat')}, {run.verdict}: {run.detail}" for n, run in burn.failures)
    for line in dict.fromkeys(lines):
        out.say(line)
