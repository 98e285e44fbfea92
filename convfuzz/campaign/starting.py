"""From what the user typed to a campaign's state: a new one, or the last one going on."""

import hashlib
import os
import random
import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from convfuzz.account import Account
from convfuzz.campaign.state import CampaignOptions, CampaignState
from convfuzz.corpus import upgrades
from convfuzz.errors import UserError
from convfuzz.generate.config import Config
from convfuzz.importers.read import read_cases
from convfuzz.textfile import read_lines

DEFAULT_SECONDS = 60.0
# Parsing this many lines takes about a second.
PARSED_LINES = 20_000
_BARE_LINE = re.compile(r"(?:fwd|dgrad|wgrad)\s[\w\s=,:./+-]*", re.ASCII)
_UNITS = {"d": 86400, "h": 3600, "m": 60, "s": 1}
_NUMBER = r"[0-9]{1,9}(?:\.[0-9]*)?|\.[0-9]+"
_PART = re.compile(rf"({_NUMBER}) *(d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?) *")


class GivenCases(NamedTuple):
    """The cases of --from."""

    source: str
    lines: list[str]
    hash: str
    skipped: Account
    """The records that have no case."""


def parse_duration(text: str) -> float:
    """Seconds, from 90, 90s, 1.5m or 2h30m."""
    spelled = text.strip().lower()
    spelled += "s" if re.fullmatch(r"[0-9.]+", spelled) else ""
    if not spelled or _PART.sub("", spelled):
        raise UserError(f"--time {text} is no duration. Write one like 90s, 5m, 2h30m or 3d.")
    return sum(float(number) * _UNITS[unit[0]] for number, unit in _PART.findall(spelled))


def read_given(source: str, warn: Callable[[str], None]) -> GivenCases:
    """The cases in a file or a text. The workers parse a long file of bare case lines."""
    lines, skipped = _bare_lines(Path(source)) if _is_file(source) else None, Account()
    if lines is None or len(lines) <= PARSED_LINES:
        lines = [str(case) for case in read_cases(source, warn, skipped)]
    digest = hashlib.sha256("\n".join(lines).encode()).hexdigest()
    return GivenCases(str(Path(source).absolute()) if _is_file(source) else "-", lines, digest, skipped)


def new_state(
    target: str,
    config: Config,
    given: GivenCases | None,
    seed: int | None,
    cases: int | None,
    seconds: float | None,
) -> CampaignState:
    if seconds == 0:
        raise UserError("--time 0 leaves no time to search. Only with --resume is there other work to do.")
    total = len(given.lines) if given else config.total
    if seconds is None and cases is None and total is None:
        seconds = DEFAULT_SECONDS
    options = CampaignOptions(
        target, config.name, config.text, random.randrange(10**6) if seed is None else seed
    )
    options.cases, options.seconds = _least(cases, total), seconds
    if given:
        options.source, options.source_hash = given.source, given.hash
    return CampaignState(options, time_left=seconds)


def extend_budget(state: CampaignState, total: int | None, cases: int | None, seconds: float | None) -> None:
    """Gives a resumed campaign a new total of `cases`, or more `seconds`. With neither, its budget stays."""
    options = state.options
    if cases is not None:
        state.limit_cases(_least(cases, total))
        state.time_left = options.seconds = seconds
    elif seconds is not None:
        state.time_left, options.seconds = seconds, seconds or options.seconds
        if seconds and state.coverage and all(each.ranges.complete for each in state.coverage.values()):
            state.limit_cases(total)
    elif state.finished:
        state.time_left = options.seconds


def reread_given(
    options: CampaignOptions, source: str | None, warn: Callable[[str], None]
) -> GivenCases | None:
    """The cases of a campaign that resumes. It counts them by place, so they must be the same ones."""
    if not options.source:
        if source is not None:
            raise UserError("The last campaign generates its cases. Leave out --from or --resume.")
        return None
    if source is None and not _is_file(options.source):
        gone = "didn't come from a file" if options.source == "-" else f"are no longer at {options.source}"
        raise UserError(f"The last campaign's cases {gone}. Give them again with --from.")
    given = read_given(source or options.source, warn)
    if given.hash != options.source_hash and upgrades.released_hash(given.lines) != options.source_hash:
        raise UserError(
            f"{source or options.source} doesn't hold the cases that the last campaign began with. "
            "Give those with --from, or leave out --resume."
        )
    return given


def require_same(options: CampaignOptions, **stated: object) -> None:
    """Refuses a resumed campaign anything that would change which runs its cases stand for."""
    flags = {"config_text": "config", "seed": "--seed", "offered": "--plans"}
    for name, value in stated.items():
        if value is not None and value != getattr(options, name):
            raise UserError(f"The last campaign has another {flags[name]}. Leave out that, or --resume.")


def _bare_lines(path: Path) -> list[str] | None:
    """The file's case lines, if it holds nothing else but comments."""
    lines = []
    for _, line in read_lines(path):
        if _BARE_LINE.fullmatch(line := line.partition("#")[0].strip()):
            lines.append(line)
        elif line:
            return None
    return lines


def _least(*limits: int | None) -> int | None:
    return min((limit for limit in limits if limit is not None), default=None)


def _is_file(source: str) -> bool:
    return source != "-" and os.path.isfile(source)  # noqa: PTH113 (Path's raises on a long text.)
