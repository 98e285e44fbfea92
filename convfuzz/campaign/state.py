"""A campaign's options and totals: all that a checkpoint must hold for it to resume."""

import json
import secrets
from collections import Counter
from dataclasses import asdict, dataclass, field

from convfuzz.account import Account
from convfuzz.campaign.backoff import Backoff
from convfuzz.campaign.case_ranges import CaseRanges
from convfuzz.campaign.learning import SharedLearning
from convfuzz.campaign.messages import BatchResult
from convfuzz.campaign.tally import Tally
from convfuzz.corpus import upgrades
from convfuzz.corpus.store import Corpus
from convfuzz.errors import UserError
from convfuzz.records.checkpoint import Checkpoint
from convfuzz.records.environment import Environment
from convfuzz.records.stamps import now

_MOST_STALLED = 20


@dataclass
class CampaignOptions:
    """What the user asked for."""

    target: str
    """The target's label."""
    config_name: str
    config_text: str
    seed: int
    offered: bool = False
    cases: int | None = None
    """How many cases each environment runs."""
    seconds: float | None = None
    source: str = ""
    """With --from: the file's absolute path, or "-" if the cases came from elsewhere."""
    source_hash: str = ""
    has_library: bool = False
    has_baseline: bool = False
    with_shipped: bool = True
    """Whether triage knows the shipped faults."""


@dataclass
class Coverage:
    """The search in one kind of environment. Each kind runs every case."""

    label: str
    ranges: CaseRanges
    cases: int = 0
    verdicts: Counter[str] = field(default_factory=Counter)
    reached: Counter[str] = field(default_factory=Counter)
    backoff: Backoff = field(default_factory=Backoff)
    learning: SharedLearning = field(default_factory=SharedLearning)
    notes: list[str] = field(default_factory=list)
    """Those of the last batch."""

    def add(self, indices: range, result: BatchResult) -> None:
        self.ranges.settle(indices, result.cases)
        self.cases += result.cases
        self.notes = result.notes
        self.verdicts.update(result.verdicts)
        self.reached.update(result.reached)
        self.backoff.add(result.seconds, result.losses)
        self.learning.combinations.update(result.combinations)
        if result.lessons is not None:
            self.learning.add(result.lessons)


@dataclass
class CampaignState:
    options: CampaignOptions
    id: str = field(default_factory=lambda: f"{now():%Y%m%d-%H%M%S}-{secrets.token_hex(3)}")
    seconds: float = 0.0
    search_seconds: float = 0.0
    time_left: float | None = None
    finished: bool = False
    """Whether it used up its budget."""
    ended: bool = False
    """Whether its driver has stopped, for any reason but a kill."""
    coverage: dict[str, Coverage] = field(default_factory=dict)
    """By the environment's id."""
    met: dict[str, float] = field(default_factory=dict)
    """The second at which the campaign first met each finding."""
    dismissed: Counter[str] = field(default_factory=Counter)
    farm_errors: int = 0
    stalled: list[str] = field(default_factory=list)
    """The lines of the first cases that were given up as too slow."""
    stalls: int = 0
    tally: Tally = field(default_factory=Tally)
    combinations: int = 0
    """How many of frontier, pass, engine, type, layout and rank were reached. They stand for kernels."""
    combinations_at: float = 0.0
    """The second at which the last of them was."""
    announced: dict[str, tuple[float, float]] = field(default_factory=dict)
    """By a fault's id at the time: the seconds at which it was met, and at which it was announced."""
    account: Account = field(default_factory=Account)
    """Of the cases that have run."""

    @property
    def cases(self) -> int:
        return sum(each.cases for each in self.coverage.values())

    @property
    def verdicts(self) -> Counter[str]:
        return sum((each.verdicts for each in self.coverage.values()), Counter())

    @property
    def reached(self) -> set[str]:
        return {pair for each in self.coverage.values() for pair in each.reached}

    def cover(self, environment: Environment) -> Coverage:
        if environment.id not in self.coverage:
            label = environment.label
            if any(each.label == label for each in self.coverage.values()):
                label = f"{label} ({environment.id})"  # Such as under another driver.
            self.coverage[environment.id] = Coverage(label, CaseRanges(self.options.cases))
        return self.coverage[environment.id]

    def add(self, coverage: Coverage, indices: range, result: BatchResult, second: float) -> None:
        """Counts a batch that ran in that kind of environment."""
        coverage.add(indices, result)
        self.tally.add(result.tally)
        self.account.merge(result.account)
        self.stalls += len(result.stalled)
        self.stalled = list(dict.fromkeys(self.stalled + result.stalled))[:_MOST_STALLED]
        if result.cases:
            self.search_seconds = second
        if len(coverage.learning.combinations) > self.combinations:
            self.combinations, self.combinations_at = len(coverage.learning.combinations), second

    def limit_cases(self, cases: int | None) -> None:
        self.options.cases = cases
        for each in self.coverage.values():
            each.ranges = CaseRanges(cases, *each.ranges.saved())

    def checkpoint(self, faults: int) -> Checkpoint:
        saved = {name: getattr(self, name) for name in _PLAIN} | {
            "account": self.account.to_json(),
            "tally": vars(self.tally),
            "terms": asdict(self.options),
            "troubles": self.farm_errors,
            "coverage": {
                key: [each.label, each.ranges.saved(), each.cases, each.verdicts]
                for key, each in self.coverage.items()
            },
        }
        reached = {each.label: dict(each.reached) for each in self.coverage.values()}
        return Checkpoint(
            self.id, self.seconds, self.cases, dict(self.verdicts), faults, reached, json.dumps(saved)
        )


_PLAIN = (
    "search_seconds",
    "time_left",
    "finished",
    "ended",
    "met",
    "dismissed",
    "stalled",
    "stalls",
    "combinations",
    "combinations_at",
    "announced",
)


def restored(checkpoint: Checkpoint) -> CampaignState:
    try:
        saved = upgrades.campaign_state(json.loads(checkpoint.state))
        options = CampaignOptions(**saved["terms"])
        plain = {name: saved[name] for name in _PLAIN}
        state = CampaignState(options, checkpoint.campaign, checkpoint.seconds, **plain)
        state.tally, state.account = Tally.from_json(saved["tally"]), Account.from_json(saved["account"])
        state.dismissed, state.farm_errors = Counter(state.dismissed), saved["troubles"]
        for key, (label, given_out, cases, verdicts) in saved["coverage"].items():
            ranges, reached = CaseRanges(options.cases, *given_out), Counter(checkpoint.reached[label])
            state.coverage[key] = Coverage(label, ranges, cases, Counter(verdicts), reached)
    except (ValueError, KeyError, TypeError, AttributeError):
        raise UserError(
            f"The last checkpoint of campaign {checkpoint.campaign} can't be resumed. Start a new campaign."
        ) from None
    return state


def last_campaign(corpus: Corpus, target: str | None) -> CampaignState:
    """The campaign that wrote to the corpus last, of those on `target` if that is given."""
    for checkpoint in reversed(corpus.checkpoints(most=1)):
        if checkpoint.state and target in (None, (state := restored(checkpoint)).options.target):
            return state
    on_target = f" on {target}" if target else ""
    raise UserError(f"The corpus {corpus.location} holds no campaign{on_target}. Leave out --resume.")
