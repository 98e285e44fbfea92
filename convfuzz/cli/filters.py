"""The options by which `list` and `report` narrow a corpus."""

import contextlib
from datetime import UTC, date, datetime, timedelta
from typing import Annotated

import typer

from convfuzz.campaign.starting import parse_duration
from convfuzz.errors import UserError
from convfuzz.records.kind import Kind
from convfuzz.records.stamps import now

TargetFilter = Annotated[str | None, typer.Option("--target", help="Only this target's faults.")]
EnvironmentFilter = Annotated[
    str | None,
    typer.Option("--environment", help="Only those that fail where these words match, as in '9.19 H100'."),
]
CampaignFilter = Annotated[
    str | None, typer.Option("--campaign", help="Only those that this campaign met: its id, or last.")
]
KindFilter = Annotated[Kind | None, typer.Option("--kind", case_sensitive=False, help="Only this kind.")]
SinceFilter = Annotated[
    str | None,
    typer.Option("--since", help="Only those first found since a date in UTC, or an age such as 2d."),
]
UntilFilter = Annotated[str | None, typer.Option("--until", help="Likewise, until the end of that date.")]


def time_of(option: str, text: str | None) -> datetime | None:
    """A bare date stands for the start of its day or, after --until, for its end."""
    if text is None:
        return None
    with contextlib.suppress(ValueError, OverflowError):
        day = date.fromisoformat(text.strip()) + timedelta(days=1 if option == "--until" else 0)
        return datetime.combine(day, datetime.min.time(), UTC)
    with contextlib.suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    with contextlib.suppress(UserError, OverflowError):
        if not text.strip()[-1:].isdigit():  # A bare number could be a year, days or seconds.
            return now() - timedelta(seconds=parse_duration(text))
    raise UserError(f"{option} {text} is no time. Write one like 2026-03-01, 2026-03-01T18:00, 12h or 7d.")
