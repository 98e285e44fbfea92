"""The options by which `list` and `report` narrow a corpus."""

import contextlib
from datetime import UTC, date, datetime, timedelta
from typing import Annotated

import typer

from convfuzz.campaign.starting import parse_duration
from convfuzz.errors import UserError
from convfuzz.records.kind import Kind
from convfuzz.records.stamps import now
from convfuzz.views.overview import Filters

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


def filters_of(
    target: str | None,
    environment: str | None,
    campaign: str | None,
    kind: Kind | None,
    since: str | None,
    until: str | None,
) -> Filters:
    return Filters(
        target, environment, campaign, kind, _time("--since", since, 0), _time("--until", until, 1)
    )


def _time(option: str, text: str | None, days_on: int) -> datetime | None:
    """`days_on` is added to a bare date, which stands for the start of its day."""
    if text is None:
        return None
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.combine(date.fromisoformat(text.strip()), datetime.min.time(), UTC) + timedelta(
            days_on
        )
    with contextlib.suppress(ValueError, OverflowError):
        time = datetime.fromisoformat(text.strip().removesuffix(" UTC"))
        return time.astimezone(UTC) if time.tzinfo else time.replace(tzinfo=UTC)
    with contextlib.suppress(UserError, OverflowError):
        if not text.strip()[-1:].isdigit():  # A bare number could be a year, days or seconds.
            return now() - timedelta(seconds=parse_duration(text))
    raise UserError(f"{option} {text} is no time. Write one like 2026-03-01, 2026-03-01T18:00, 12h or 7d.")
