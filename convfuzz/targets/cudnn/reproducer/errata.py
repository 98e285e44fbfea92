"""A fault as rules for the errata filter of cuDNN's frontend (cudnn_frontend_Errata.h)."""

import json
import re
from typing import Any

from convfuzz.case.case import Case
from convfuzz.case.kinds import Fuse, Op
from convfuzz.records.fault import Fault
from convfuzz.targets.cudnn.fusion import fusion, named_set
from convfuzz.targets.cudnn.knobs import parse_name
from convfuzz.targets.reproducer import Attachment

_OPERATIONS = {Op.FWD: "ConvFwd", Op.DGRAD: "ConvBwdData", Op.WGRAD: "ConvBwdFilter"}
_VERSION = re.compile(r"(\d{1,2})\.(\d{1,2})\.(\d{1,2})")
_ADVICE = (
    "With cudnn-frontend, load `errata.json` (`load_from_config`, or `CUDNN_ERRATA_JSON_FILE`) and drop the "
    "plans that `check_errata` blocks. It blocks them for every shape, on this version of cuDNN only. "
    "The filter has two traps. It compares the `CUDNN_VERSION` that your program was compiled with, not "
    "that of the library it loads. And it matches knobs as substrings, so a rule for `k2=1` blocks `k2=16`."
)


def errata(fault: Fault) -> list[Attachment]:
    """Nothing if no engine of the backend API fails: the filter knows nothing of legacy algorithms.

    A rule can't speak of padding, stride or type, so it blocks its engine for every shape. It holds for one
    version only, since engines' numbers change. An engine that fails only after another has is spared.
    """
    rules: dict[str, dict[str, Any]] = {}
    for finding in [each for each in fault.findings if not each.history] or fault.findings:
        version = _VERSION.fullmatch(finding.environment.version)
        working = {plan.engine for plan in finding.agreeing}
        for run in (finding.run, *finding.siblings):
            if not version or not (parsed := parse_name(run.plan)):
                continue
            engine, knobs = parsed
            # Where the engine passes with other knobs, only these need go.
            chosen = [f"k{knob}={value}" for knob, value in sorted((knobs or {}).items())]
            chosen = chosen if run.engine in working else []
            number = int(version[1]) * 10000 + int(version[2]) * 100 + int(version[3])
            operation = _operation(run.case, run.plan)
            name = "_".join([operation, f"eng{engine}", *chosen, f"v{number}"])
            rules[name] = {"rule_id": name, "operation": operation, "engine": engine}
            rules[name] |= {"knob": chosen} if chosen else {}
            rules[name] |= {"cudnn_version_start": number, "cudnn_version_end": number + 1}
    text = json.dumps({"version": 1, "rules": list(rules.values())}, indent=2)
    return [Attachment("errata.json", f"{text}\n", _ADVICE)] if rules else []


def _operation(case: Case, plan: str) -> str:
    """The frontend's tag for the graph: those of its operations, in order."""
    tags = [_OPERATIONS[case.op]]
    if case.fuse is not Fuse.NONE:
        adds = 1 + fusion(case, named_set(plan)).adds_old(case)
        tags += ["ADD"] * adds + ["RELU_FWD"] * (case.fuse is Fuse.BIAS_RELU)
    return "_".join(tags)
