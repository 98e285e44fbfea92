"""The HTML report, as Chromium lays it out."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest
from corpus.samples import CRASH, PADDING, PENDING, SUSPECT, changed, convfuzz, fill

from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus
from convfuzz.records.environment import Environment
from convfuzz.records.fault import Mark, MarkState
from convfuzz.records.region import Region, SampleStatus, Sweep
from convfuzz.records.replay import Outcome, Replay
from convfuzz.views.overview import Overview
from convfuzz.views.page import render
from corpus import samples

HOSTILE = "\"'></style></title></pre><script>document.title='owned'</script><img src=x id=planted>{{ 6 * 7 }}"
LINKS = [
    "javascript:alert(1)",
    " JavaScript:alert(1)//https://a",
    "data:text/html,x",
    "http://localhost/\"x='",
]

# The report has no script and allows none, so a page around it does the measuring.
INSPECTOR = """<!doctype html><meta charset=utf-8>
<iframe src=report.html style="width:1200px;border:0"></iframe>
<pre id=seen></pre><script>onload = () => {
  const frame = document.querySelector("iframe"), page = frame.contentDocument;
  const all = selector => [...page.querySelectorAll(selector)];
  all("details").forEach(details => details.open = true);
  const overflow = width => {
    frame.style.width = width + "px";
    frame.getBoundingClientRect();
    return page.documentElement.scrollWidth - page.documentElement.clientWidth;
  };
  const boxes = selector => all(selector).map(e => e.getBoundingClientRect()).map(r => [r.width, r.height]);
  seen.textContent = JSON.stringify({
    title: page.title, text: page.body.innerText, tags: all("*").map(e => e.localName),
    attributes: all("*").flatMap(e => e.getAttributeNames()),
    links: all("a").map(a => a.getAttribute("href")),
    ids: all("[id]").map(e => e.id), notes: all(".note").map(e => e.textContent),
    faulty: all(".faulty").map(e => e.textContent), wrong: boxes(".wrong-map rect"), lines: boxes("polyline"),
    fetched: frame.contentWindow.performance.getEntriesByType("resource").map(entry => entry.name),
    overflow: [overflow(1200), overflow(380)],
  });
}</script>"""


def browse(folder):
    names = (os.environ.get("CONVFUZZ_TEST_CHROMIUM"), "chromium", "chromium-browser", "google-chrome")
    browser = next(filter(None, map(shutil.which, filter(None, names))), None)
    if not browser:
        pytest.skip("needs Chromium on PATH, or named in CONVFUZZ_TEST_CHROMIUM")
    # Whatever its flags, Chromium probes for a route to the internet, so it gets a network of its own.
    offline = ["unshare", "--net", *["--map-current-user"] * (os.geteuid() != 0)]
    if not shutil.which("unshare") or subprocess.run([*offline, "true"], check=False).returncode:
        pytest.skip("needs `unshare --net`, to keep Chromium off the network")
    (folder / "inspector.html").write_text(INSPECTOR)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-sync"]
    flags += ["--disable-background-networking", "--disable-component-update", "--no-proxy-server"]
    flags += ["--allow-file-access-from-files", "--dump-dom"]
    flags += [f"--user-data-dir={folder / 'profile'}", "--host-resolver-rules=MAP * ~NOTFOUND"]
    flags += ["--no-sandbox"] * (os.geteuid() == 0)
    command = [*offline, browser, *flags, (folder / "inspector.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", check=True, timeout=120).stdout
    return json.loads(html.unescape(re.search('<pre id="seen">(.*?)</pre>', dom, re.DOTALL)[1]))


@pytest.mark.slow
def test_the_page_shows_the_whole_corpus_and_needs_nothing_else(tmp_path):
    fill(tmp_path / "corpus")
    done = convfuzz("report", "-o", tmp_path / "report.html", "--corpus", tmp_path / "corpus", "--json")
    assert json.loads(done.stdout)["faults"] == 2
    seen = browse(tmp_path)
    assert [id for id in seen["ids"] if id.startswith("fault-")] == [
        f"fault-{PADDING.id}",
        f"fault-{CRASH.id}",
    ]
    for expected in (
        PADDING.run.pinned,
        "pad.w",
        "still failing",
        "first good 9.10.0",
        "1 fixed, 1 unchanged",
        "5,724 runs",
    ):
        assert str(expected) in seen["text"]
    assert {SUSPECT.id, PENDING.id} <= set(seen["text"].rpartition("Not counted as faults")[2].split())
    assert seen["wrong"] == [[48, 24]] * 3
    assert len(seen["lines"]) == 3
    assert all(width > 100 and height > 50 for width, height in seen["lines"])
    assert seen["faulty"] == ["✗ engine76 90"]
    assert {link.removeprefix("#") for link in seen["links"]} - set(seen["ids"]) == {samples.MARK.link}
    assert (seen["fetched"], seen["overflow"]) == ([], [0, 0])


def test_hostile_text_stays_text(tmp_path):
    corpus = Corpus.open(str(tmp_path / "<img id=planted>"), write=True)
    where = Environment(HOSTILE, HOSTILE, {"version": HOSTILE, HOSTILE: HOSTILE}, (HOSTILE,), True, HOSTILE)
    for seed, link in enumerate(LINKS):
        run = changed(PADDING.run, case=PADDING.run.case.replace(seed=seed), detail=HOSTILE)
        region = Region(
            (Sweep(f"knob.{HOSTILE}", ((HOSTILE, SampleStatus.FAILS), ("x" * 400, SampleStatus.PASSES))),)
        )
        finding = changed(PADDING, run=run, region=region, agreeing=(HOSTILE,), campaign=HOSTILE)
        finding = changed(finding, kernels=(HOSTILE + "x" * 240,), twins=(HOSTILE,))
        finding = changed(finding, environment=changed(where, target=f"{HOSTILE}{seed}"), baseline=HOSTILE)
        corpus.add_findings([finding])
        corpus.add_mark(Mark(finding.id, MarkState.KNOWN, HOSTILE, link))
        corpus.add_replays([Replay(finding.id, finding.environment, Outcome.FAILS, HOSTILE, flaky=True)])
    corpus.add_findings([changed(SUSPECT, environment=where)])
    corpus.add_pending([changed(PENDING, environment=where)])
    counts = {"verdicts": {HOSTILE: 1}, "reached": {HOSTILE: {f"{HOSTILE} {HOSTILE}": 1}}}
    corpus.add_checkpoint(changed(samples.CHECKPOINTS[0], campaign=HOSTILE, **counts))
    (tmp_path / corpus.location / "marks" / "<img id=planted>.parquet").touch()
    page = render(Overview(corpus, catalog.faults(corpus)), f" --corpus {HOSTILE}")
    (tmp_path / "report.html").write_text(page, encoding="utf-8")
    seen = browse(tmp_path)
    assert seen["title"] == "convfuzz: 4 faults"
    assert seen["notes"] == [HOSTILE] * 4
    assert {"script", "img"}.isdisjoint(seen["tags"])
    assert {"src", "x='\""}.isdisjoint(seen["attributes"])
    assert [link for link in seen["links"] if not link.startswith("#")] == LINKS[-1:]
    assert all(link.strip() in seen["text"] for link in [*LINKS, "<img id=planted>.parquet"])
    assert (seen["fetched"], seen["overflow"]) == ([], [0, 0])


def test_the_shipped_page_opens_with_the_worst_faults_of_the_newest_builds_and_lists_each_once():
    corpus = Corpus.open("shipped")
    overview = Overview(corpus, catalog.faults(corpus))
    page = render(overview, "")
    assert re.search("<h1>(.*)</h1>", page)[1] == f"{len(overview.faults)} faults"
    assert sorted(re.findall(r"<code>(\w{12})</code>", page)) == sorted(each.id for each in overview.faults)
    groups = {
        part.partition(" <")[0]: re.findall(r'id="fault-(\w+)"', part) for part in page.split("<h2>")[1:]
    }
    heading, present = next(iter(groups.items()))
    assert heading == "In the newest builds"
    assert present == [fault.id for fault in overview.faults if fault.id in present]
    assert "356bc39da66a" in present and "9e1512b0e111" in groups["Gone from the newest builds"]


def test_a_fault_counts_as_present_only_where_the_highest_version_fails_it(tmp_path):
    corpus = Corpus.open(str(tmp_path), write=True)
    corpus.add_findings([PADDING, CRASH])

    def presences():
        overview = Overview(corpus, catalog.faults(corpus))
        return [overview.presence(fault).name for fault in overview.faults]

    newer = changed(CRASH.environment, versions={"version": "9.99.0"})
    partial = changed(CRASH.environment, versions={"version": "9.100.0", "build": "jit"})
    corpus.add_replays([Replay(CRASH.id, partial, Outcome.UNKNOWN)])
    assert presences() == ["PRESENT", "PRESENT"]
    corpus.add_replays([Replay(CRASH.id, newer, Outcome.FAILS)])
    assert presences() == ["UNTRIED", "PRESENT"]
    corpus.add_replays([Replay(PADDING.id, newer, Outcome.PASSES)])
    assert presences() == ["GONE", "PRESENT"]


def test_an_empty_corpus_has_a_page(tmp_path):
    assert "holds no fault" in render(Overview(Corpus.open(str(tmp_path), write=True), []), "")


def test_a_page_that_cannot_be_written_is_exit_2(tmp_path):
    fill(tmp_path)
    done = convfuzz("report", "-o", tmp_path, "--corpus", tmp_path)
    assert (done.returncode, "Is a directory" in done.stderr) == (2, True)
