import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from convfuzz import Case
from convfuzz.generate.config import parse_config

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").rglob("*.md"))]
SOURCES = (".ci", "benchmarks", "configs", "convfuzz", "deploy", "tests", "tools")
NOT_TEXT = (".pyc", ".parquet", ".npz", ".npy", ".onnx")


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def links(page):
    """The file and the anchor of each link within the project."""
    for link in re.findall(r"\]\((?!https?:)([^)]*)\)", prose(page)):
        path, _, anchor = link.partition("#")
        yield (page.parent / path).resolve() if path else page, anchor


def holds(target, anchor):
    if not (target.exists() and anchor):
        return target.exists()
    headings = re.findall(r"^#+ (.*)", prose(target), re.MULTILINE)
    return anchor in {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_every_link_leads_somewhere(page):
    assert [link for link in links(page) if not holds(*link)] == []


def test_every_page_can_be_reached_from_the_readme():
    reached = [ROOT / "README.md"]
    for page in reached:
        reached += {target for target, _ in links(page) if target in PAGES and target not in reached}
    assert set(reached) == set(PAGES)


def test_every_page_that_the_source_names_is_there():
    files = [ROOT / "Makefile", ROOT / "pyproject.toml"]
    files += [file for folder in SOURCES for file in (ROOT / folder).rglob("*") if file.is_file()]
    mentions = [
        (file.name, path, anchor)
        for file in files
        if file.suffix not in NOT_TEXT
        for path, anchor in re.findall(r"\b(docs/[\w/-]+\.md)#?([\w-]*)", file.read_text(errors="replace"))
    ]
    assert mentions
    assert [(name, path, anchor) for name, path, anchor in mentions if not holds(ROOT / path, anchor)] == []


def test_every_module_that_an_internal_page_names_is_there():
    text = "".join(page.read_text() for page in (ROOT / "docs/internals").glob("*.md"))
    paths = re.findall(r"`(\w+/[\w/]+\.(?:py|cu))`", text)
    assert paths
    assert [
        path for path in paths if not ((ROOT / path).exists() or (ROOT / "convfuzz" / path).exists())
    ] == []


def tutorial_steps():
    """Each command of the tutorial, with the lines of output that the page shows below it."""
    blocks = re.findall(
        r"^    \$ (.*)\n((?:    (?!\$).*\n|\n)*)", prose(ROOT / "docs/tutorial.md"), re.MULTILINE
    )
    return [(command, [line.strip() for line in shown.splitlines() if line]) for command, shown in blocks]


def status_shown(lines):
    """The exit status that a command's last line stands for."""
    if stated := re.match(r"Exit (\d+):", lines[-1]):
        return int(stated[1])
    return 1 if lines[-1].startswith("FAIL:") else 0


def is_printed(line, output):
    """Three dots in a line stand for any text."""
    pattern = ".*".join(re.escape(part) for part in line.split("..."))
    return any(re.fullmatch(pattern, each.strip()) for each in output.splitlines())


@pytest.mark.slow
@pytest.mark.skipif("avx2" not in Path("/proc/cpuinfo").read_text(), reason="the tutorial needs AVX2")
def test_the_tutorials_commands_print_what_it_shows(tmp_path):
    programs = {"convfuzz": [sys.executable, "-m", "convfuzz"], "python": [sys.executable]}
    variables = {name: value for name, value in os.environ.items() if name != "CONVFUZZ_CORPUS"}
    ran = []
    for command, shown in tutorial_steps():
        program, *words = shlex.split(command)
        if program == "export":
            variables.update(word.split("=") for word in words)
            continue
        if "--library" in words:  # The page lets its reader skip this step, which fetches a build.
            if "CONVFUZZ_TEST_ONEDNN" not in variables:
                continue
            words[words.index("--library") + 1] = variables["CONVFUZZ_TEST_ONEDNN"]
        # The page shows nothing of these searches, which take most of a minute.
        words += ["--layer-seconds", "1"] * (words[0] in ("map", "export"))
        words += ["--torch-seconds", "1"] * (words[0] == "export")
        done = subprocess.run(
            programs[program] + words,
            cwd=tmp_path,
            env=variables,
            capture_output=True,
            text=True,
            check=False,
        )
        said = f"{command}\n{done.stdout}{done.stderr}"
        if words[0] == "run":  # What a campaign finds depends on chance.
            assert done.returncode in (0, 1) and is_printed("... cases ran in ...", done.stdout), said
        else:
            assert done.returncode == status_shown(shown), said
            assert [line for line in shown if not is_printed(line, done.stdout)] == [], said
        ran.append(words[0])
    assert {"run", "check", "minimize", "map", "export", "mark", "replay"} <= set(ran)


def test_every_config_in_the_manual_loads():
    texts = re.findall(r"```toml\n(.*?)```", "\n".join(page.read_text() for page in PAGES), re.DOTALL)
    assert len([parse_config(text, "mine") for text in texts]) >= 3


def test_every_case_in_the_manual_is_a_valid_line():
    text = "\n".join(page.read_text() for page in PAGES)
    lines = re.findall(r"\b(?:fwd|dgrad|wgrad) x=\S+ w=[\dx]+(?: \w+=[\w.:/=,+-]*\w)*", text)
    assert len([Case.parse(line) for line in lines]) > 5


@pytest.mark.slow
def test_the_example_of_a_function_finds_its_fault_and_passes_once_mended(tmp_path):
    _, kernel, test = re.findall(r"```python\n(.*?)```", (ROOT / "docs/python.md").read_text(), re.DOTALL)
    seeded = (
        "from hypothesis import settings\nsettings.register_profile('s', derandomize=True, deadline=None)\n"
    )
    (tmp_path / "test_it.py").write_text(f"{seeded}settings.load_profile('s')\n{test}\ntest_pointwise()")

    def outcome(source):
        (tmp_path / "kernel.py").write_text(source)
        command = [sys.executable, "-B", "test_it.py"]
        return subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=False)

    assert "AssertionError: wrong: fwd x=1x1x1 w=1x1x1\n" in outcome(kernel).stderr
    mended = kernel.replace('case.beta * y.astype("f8")', '(case.beta * y.astype("f8") if case.beta else 0)')
    assert outcome(mended).returncode == 0


@pytest.mark.slow
def test_the_kernel_authors_example_says_in_pytest_what_the_page_shows(tmp_path):
    pytest.importorskip("torch")
    page = (ROOT / "docs/kernels.md").read_text()
    kernel, test, fault, summary = re.findall(r"```(?:python|text)\n(.*?)```", page, re.DOTALL)
    (tmp_path / "test_it.py").write_text(test)
    for source, shown, status in ((kernel, fault, 1), (re.sub(r" +if .*\n.*\n", "", kernel), summary, 0)):
        (tmp_path / "kernel.py").write_text(source)
        command, variables = [sys.executable, "-B", "-m", "pytest"], os.environ | {"CUDA_VISIBLE_DEVICES": ""}
        done = subprocess.run(
            command, cwd=tmp_path, env=variables, capture_output=True, text=True, check=False
        )
        assert done.returncode == status, done.stdout
        assert [line for line in shown.splitlines() if not is_printed(f"...{line}", done.stdout)] == []
