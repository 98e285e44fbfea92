"""A finding's signature: the strict level of sameness, on which marks and exit statuses rest."""

from typing import NamedTuple

from convfuzz.case.axes import Value
from convfuzz.records.finding import Finding
from convfuzz.regions.conditions import value_text
from convfuzz.sameness.needs import Needs, distinctive, needs_of
from convfuzz.sameness.symptoms import message, symptom
from convfuzz.targets.registry import kind_of


class Signature(NamedTuple):
    target: str
    op: str
    site: str
    """The main kernel; else empty if the symptom has an error's text; else the engine."""
    symptom: str
    needs: tuple[tuple[str, Value], ...]

    def __str__(self) -> str:
        site = f" in {self.site}" if self.site else ""
        needs = ", ".join(f"{name}={value_text(value)}" for name, value in self.needs)
        return f"{self.op} {self.symptom}{site}{f' with {needs}' if needs else ''}"


def signature(finding: Finding, needs: Needs | None = None) -> Signature:
    """`needs` are the finding's own, for a caller that has them already."""
    run, kind = finding.run, kind_of(finding.environment.target)
    site = kind.main_kernel(finding.kernels) or ("" if message(run) else kind.engine_family(run.engine))
    how = f"{symptom(run)} ({finding.manner})" if finding.manner else symptom(run)
    needed = needs_of(finding) if needs is None else needs
    # Beside a distinctive need, the others mostly tell how a case gets to this kernel. A function has none.
    telling = distinctive(needed) if kind.is_library and not finding.history else {}
    return Signature(
        finding.environment.target, run.case.op, site, how, tuple(sorted((telling or needed).items()))
    )
