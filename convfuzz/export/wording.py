"""A fault in the words of someone who has never used convfuzz."""

from convfuzz.case.kinds import Fuse
from convfuzz.oracle.explain import symptom_words
from convfuzz.records.environment import Environment
from convfuzz.records.finding import Finding
from convfuzz.targets.reproducer import Reproducer

_FUSED = {Fuse.NONE: "", Fuse.BIAS: " with bias", Fuse.BIAS_RELU: " with bias and ReLU"}


def library_words(environment: Environment, library: Reproducer) -> str:
    """Its name and version. A function's version is a hash of its file, which tells a reader nothing."""
    return f"{library.title} {environment.version if library.has_plans else ''}".strip()


def environment_words(environment: Environment, library: Reproducer) -> str:
    return f"{library_words(environment, library)} on {environment.device}"


def title(finding: Finding, library: Reproducer) -> str:
    run, case = finding.run, finding.run.case
    where = f" on {run.engine}" if run.plan and library.has_plans else ""
    call = f"{library.operation(run.pinned)}{_FUSED[case.fuse]}"
    return f"{library_words(finding.environment, library)}: {call}{where} {symptom_words(run.verdict)}"
