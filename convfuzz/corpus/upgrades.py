"""Works out fields that rows from an earlier release lack."""

import re

from convfuzz.records.run import Cause, Verdict

_DEATH = re.compile(r"the process (?:died of signal (\d{1,3}) \(.*?\)|exited with status \d+)(?:: |$)")
_STRAY = re.compile(r"wrote [\d,]+ bytes ([^,;]+)")


def cause_in_words(verdict: Verdict, detail: str) -> Cause:
    """The cause of a run that was stored with only its detail, as release 2ad9dcd worded that."""
    if death := _DEATH.match(detail):
        return Cause(signal=int(death[1] or 0), message=detail[death.end() :])
    if verdict in (Verdict.ERROR, Verdict.CRASH):
        return Cause(message=detail)
    return Cause(
        strays=tuple(_STRAY.findall(detail)),
        intermittent="launches" in detail,
        reads_workspace="workspace's old contents" in detail,
    )
