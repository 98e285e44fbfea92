import re
import subprocess
import sys
from pathlib import Path

import pytest

from convfuzz import Case

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(((?!https?:)[^)#]*)#?([^)]*)\)", page.read_text()):
        if not anchor.startswith("http"):
            target = page.parent / path if path else page
            assert target.exists() and (not anchor or anchor in anchors(target)), f"{path}#{anchor}"


def test_every_case_in_the_manual_is_a_valid_line():
    text = "\n".join(page.read_text() for page in PAGES)
    lines = re.findall(r"\b(?:fwd|dgrad|wgrad) x=\S+ w=[\dx]+(?: \w+=[\w.:/=,+-]*\w)*", text)
    assert len([Case.parse(line) for line in lines]) > 5


@pytest.mark.slow
def test_the_kernel_authors_example_finds_its_fault_and_passes_once_mended(tmp_path):
    _, kernel, test = re.findall(r"```python\n(.*?)```", (ROOT / "docs/kernels.md").read_text(), re.DOTALL)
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
