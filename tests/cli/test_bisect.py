import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from convfuzz.commands.bisect import Candidate, Probe, bisect, published_builds
from convfuzz.errors import UserError
from convfuzz.records.replay import Outcome

GRADES = {".": Outcome.PASSES, "x": Outcome.FAILS, "-": Outcome.FAILS_OTHERWISE}


def search(signs, likely_bad=()):
    builds = [Candidate(f"9.{place}.0.64", Path(str(place))) for place in range(len(signs))]
    return builds, bisect(
        builds, lambda build: Probe(build, GRADES[signs[builds.index(build)]], ""), likely_bad
    )


@given(st.tuples(*[st.integers(0, 12)] * 3), st.sets(st.integers(0, 35)))
def test_the_ends_are_those_that_trying_every_build_gives(lengths, skipped):
    whole = "." * lengths[0] + "x" * lengths[1] + "." * lengths[2]
    signs = "".join("-" if place in skipped else sign for place, sign in enumerate(whole))
    builds, result = search(signs)
    assert len({each.build for each in result.probes}) == len(result.probes)
    if "x" not in signs:
        assert (result.first_bad, len(result.probes)) == (None, len(signs))
        return
    first, last = signs.find("x"), signs.rfind("x")
    before, after = signs.rfind(".", 0, first), signs.find(".", last)
    assert (result.first_bad, result.last_bad) == (builds[first], builds[last])
    assert [result.last_good, result.first_good] == [
        builds[at] if at >= 0 else None for at in (before, after)
    ]
    assert result.unsure == builds[before + 1 : first] + builds[last + 1 : after if after >= 0 else None]


def test_it_starts_where_the_fault_was_seen_and_tries_few_builds():
    _, result = search("." * 19 + "xxx" + "." * 42, ["9.20.0"])
    assert result.probes[0].build.version == "9.20.0.64"
    assert len(result.probes) <= 3 + 2 * math.log2(64)
    assert len(search("x" * 64, ["9.20.0"])[1].probes) == 3


@pytest.mark.parametrize("ends", [("v3.1", None), (None, "cudnn==9.12")])
def test_an_end_that_is_no_version_is_refused(ends):
    with pytest.raises(UserError, match="takes a version such as"):
        published_builds(None, None, *ends)
