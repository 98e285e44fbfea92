"""The data, reference and bound that reproducers carry, against the oracle's."""

import re
import shutil
import subprocess
import sys
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from export.exporting import claimed, every_key, written
from varied_cases import quantized_cases, typed_cases

from convfuzz import Case
from convfuzz.case.formats import FORMATS, numpy_type, rounded
from convfuzz.case.kinds import DType
from convfuzz.export import generated, sources
from convfuzz.export.embedded import bound, check, data
from convfuzz.export.literals import cpp, python
from convfuzz.export.subject import PinnedCase
from convfuzz.oracle.bounds import limits
from convfuzz.oracle.compare import Expectation, bits_of
from convfuzz.records.plan import Traits
from convfuzz.targets.reproducer import Name, Reproducer, Toolchain

TRAITS = [(), ("tf32", "keeps-nan"), ("reduced-sums",), ("fft",), ("winograd",)]
NONFINITE = ["fwd x=1x1x4 w=1x1x1 pad=2 data=const:inf", "fwd x=1x2x9 w=2x2x2 data=const:nan density=0.3"]
SATURATING = [
    "fwd x=1x9x4 w=2x9x2 dtype=e4m3 data=const:5",
    "fwd x=1x9x9 w=2x9x2 dtype=i8 data=wide alpha=0.3",
]
LONG_SUM = "wgrad x=2x1x3000 w=2x1x2 data=uniform"
# Each call takes its result from the next record of a file, in N, C, spatial order.
CALLS = {
    ".py": """{% extends skeleton %}
{% block call %}
def call(c, scratch):
    t = getattr(c, c.result)
    for i, places in t.chunks():
        t.bits[places] = np.fromfile("results", t.bits.dtype)[i]
{% endblock %}""",
    ".cpp": """{% extends skeleton %}
{% block call %}
void call(const Case& c) {
    static std::ifstream results("results", std::ios::binary);
    const View t = problem(c).result();
    for (uint64_t i = 0, bits = 0; i < volume(t.shape); i++)
        results.read((char*)&bits, t.format.size), t.put(i, bits);
}
{% endblock %}""",
}
needs_compiler = pytest.mark.skipif(not shutil.which("g++"), reason="needs g++")


class Dictated(Reproducer):
    title = "dictated"
    toolchain = Toolchain(("g++",), "", "", "int", "")

    def template(self, suffix):
        return CALLS[suffix]

    def type_code(self, dtype):
        return Name("0")


@cache
def judged_results(in_python=False):
    """Results whose errors lie on both sides of the bound, each with the oracle's count of wrong elements."""
    cases = [*every_key(), *typed_cases(12), *map(Case.parse, [*NONFINITE, *SATURATING, LONG_SUM])]
    # Only the Python takes a zero point for each channel.
    cases += [case for case in quantized_cases(24) if in_python or len(case.wzero) == 1]
    random, found = np.random.default_rng(0), []
    for case in cases:
        expectation = Expectation(case)
        for notes in TRAITS:
            pinned = PinnedCase(case, Traits.from_notes(notes))
            expected, bounds = expectation.expected, limits(*pinned)
            widest = expectation.compare(rounded(expected, case.out), bounds).max_bound or 1
            errors = (
                widest
                * 2.0 ** random.uniform(-4, 2, expected.shape)
                * random.choice([-1, 0, 1], expected.shape)
            )
            result = np.where(np.isfinite(expected), expected + errors, np.where(errors > 0, 1, expected))
            result = rounded(np.where(random.random(expected.shape) < 0.03, np.inf, result), case.out)
            found.append((pinned, result, expectation.compare(result, bounds).wrong))
    return found


def wrong_count(words):
    return int(words.partition(" ")[0] or 0)


@pytest.mark.slow
def test_the_python_check_calls_wrong_just_what_the_oracle_does():
    names = vars(data) | vars(bound) | vars(check) | {"math": check.math}
    names |= {dtype.upper(): eval(python(generated.number_format(dtype)), names) for dtype in DType}
    for pinned, result, wrong in judged_results(in_python=True):
        if pinned.case.data_kind == "file":
            continue
        subject = sources.Subject(claimed(pinned.case), None)
        fields = sources._fields(pinned.case, Dictated(), subject, False) | {"bound": generated.bound(pinned)}
        values = {name: eval(python(value), names) for name, value in fields.items()}
        case = type("Case", (), values | {"sample_start": 0, "sample_step": 1})
        with np.errstate(all="ignore"):
            for t in filter(None, (case.x, case.w, case.y, case.bias)):
                check.put(t, np.empty(t.size, "u1"))
            written = getattr(case, case.result)
            for i, places in written.chunks():
                written.bits[places] = bits_of(result).ravel()[i]
            assert wrong_count(check.compare(case)) == wrong, pinned


def built(folder, main):
    text = (folder / "repro.cpp").read_text().replace("int main(", "int unused(")
    (folder / "repro.cpp").write_text(f"{text}\nint main() {{\n{main}\n}}\n")
    subprocess.run(["g++", "-std=c++20", "repro.cpp", "-o", "repro"], cwd=folder, check=True)
    return subprocess.run(["./repro"], cwd=folder, capture_output=True, text=True, check=True).stdout


@needs_compiler
@pytest.mark.slow
def test_the_cpp_check_calls_wrong_just_what_the_oracle_does(tmp_path, monkeypatch):
    judged = judged_results()
    cases = list(dict.fromkeys(pinned.case for pinned, _, _ in judged))
    written(tmp_path, Dictated(), claimed(cases[0], history=tuple(cases)))
    source = tmp_path / "repro.cpp"
    source.write_text(re.sub(r"GUARD = \d+", "GUARD = 64", source.read_text()))
    (tmp_path / "results").write_bytes(b"".join(result.tobytes() for _, result, _ in judged))
    rows = ", ".join(f"{{{cases.index(each.case)}, {cpp(generated.bound(each))}}}" for each, _, _ in judged)
    output = built(
        tmp_path,
        f"""auto cases = history();
        for (auto [at, bound] : std::vector<std::pair<int, Bound>>{{{rows}}})
            cases[at].bound = bound, launch(cases[at], [](const Case& c) {{
                return printf("= %s\\n", compare(c).c_str()), string();
            }});""",
    )
    counts = map(wrong_count, re.findall(r"^= (.*)$", output, re.MULTILINE))
    assert list(zip((each for each, _, _ in judged), counts, strict=True)) == [(a, b) for a, _, b in judged]


@pytest.mark.parametrize("dtype", [dtype for dtype in DType if dtype.itemsize <= 2 and not dtype.integer])
def test_narrow_floats_are_read_and_rounded_as_numpy_does(dtype):
    form = eval(python(generated.number_format(dtype)), vars(data) | {"math": check.math})
    codes = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}")
    with np.errstate(all="ignore"):
        values = codes.view(numpy_type(dtype)).astype(np.float64)
        np.testing.assert_array_equal(data.decode(codes, form), values)
        finite = np.sort(values[np.isfinite(values)])
        halves = (finite[1:] + finite[:-1]) / 2
        tried = np.concatenate(
            [finite, halves, halves * 1.0001, [np.inf, -1.1 * FORMATS[dtype].largest, 1e300]]
        )
        np.testing.assert_array_equal(
            data.decode(data.encode(tried, form), form), rounded(tried, dtype).astype(float)
        )


def test_samples_start_at_the_element_that_was_seen_to_be_wrong(tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "_MOST_TERMS", dict.fromkeys(sources._MOST_TERMS, (100, 100)))
    finding = claimed("fwd x=2x3x100 w=4x3x2")
    expectation = Expectation(finding.run.case)
    result = expectation.expected.astype(np.float32)
    result[1, 2, 77] += 1
    result.tofile(tmp_path / "results")
    evidence = expectation.compare(result, limits(*PinnedCase.of(finding.run)))
    finding = replace(finding, run=replace(finding.run, evidence=evidence))
    with written(tmp_path, Dictated(), finding) as runner:
        executions = [runner.run([sys.executable, "repro.py"], {})]
        if shutil.which("g++"):
            executions.append(
                runner.build_and_run(["g++", "-std=c++20", "repro.cpp", "-o", "repro"], False, {}).fault
            )
    for execution in executions:
        assert execution.words == "1 of 17 sampled elements of y are wrong"
        assert execution.output.startswith("y[1, 2, 77] is ")


@needs_compiler
@pytest.mark.slow
@pytest.mark.parametrize(
    ("notes", "words"), [((), "another result"), (("nondeterministic",), "within its bound")]
)
def test_the_cpp_check_demands_the_same_bits_only_of_a_plan_that_promises_them(tmp_path, notes, words):
    finding = claimed("fwd x=1x2x5 w=1x2x2 data=normal", "nondeterministic", notes=notes)
    results = np.repeat(Expectation(finding.run.case).expected.astype(np.float32), 1000, axis=0)
    results[2, 0, 1] = np.nextafter(results[2, 0, 1], 9)
    results.tofile(tmp_path / "results")
    with written(tmp_path, Dictated(), finding) as runner:
        build = ["g++", "-std=c++20", "-O1", "repro.cpp", "-o", "repro"]
        assert words in runner.build_and_run(build, False, {}).fault.words
