"""Wrote `expected/` and `format-2/`. It means something only when it runs the release:

git worktree add ../release 3697867 && PYTHONPATH=../release:tests python -m release.record

Release 2ad9dcd wrote `format-1/` and `shipped/`, and the files of those names in `expected/`.
"""

import json
import re
import shlex
import shutil
import signal
import tempfile
import time
from pathlib import Path

from release.surface import (
    FLAWED,
    HERE,
    attributes,
    command,
    finish,
    flags,
    furnish,
    key_types,
    parameters,
    process,
    received,
)

import convfuzz

COMMANDS = "run check model minimize list show mark join split map export replay compare bisect".split()  # noqa: SIM905
COMMANDS += ["campaigns", "report", "burn", "doctor", "corpus merge", "corpus compact", "corpus verify"]
RELEASE = Path(convfuzz.__file__).parents[1]
MANUAL = "".join(
    page.read_text()
    for page in (RELEASE / "README.md", *(RELEASE / "docs").glob("*.md"))
    if page.name != "architecture.md"
)

LINES = [
    f"fwd x=2x4x9 w=3x4x2 beta=2 dtype={dtype} data={data} seed={seed}"
    for dtype in ("f16", "bf16", "f32", "f64")
    for data, seed in (("ints", 0), ("wide", 0), ("wide", 1), ("uniform", 2), ("normal", 3), ("const:0.1", 0))
] + [
    "fwd x=1x2x5 w=3x2x2",
    "dgrad x=2x4x9x7 w=6x2x3x2 stride=2,1 pad=0:1,2:3 dilation=1,2 groups=2 mode=conv layout=nhwc",
    "wgrad x=2x3x4x5x6 w=2x3x2x2x3 pad=full layout=chwn alpha=-0.5 beta=3 threads=2 tf32=no",
    "dgrad x=2x3x300x5 w=2x3x40x4 pad=1 dtype=f16 compute=f16 beta=1",
    "wgrad x=64x2x40x40 w=2x2x3x3 pad=half dtype=bf16",
    "fwd x=2x512x9 w=3x512x3 dtype=bf16 data=wide seed=9223372036854775807",
    "fwd x=2x4x6x5 w=3x4x2x2 xgap=0,1,2,3 ygap=1 offset=1,2,3 layout=nhwc beta=1",
    "fwd x=2x4x6 w=3x4x2 fuse=bias data=uniform density=0.25",
    "fwd x=2x4x6 w=3x4x2 fuse=bias-relu dtype=f16 density=0",
    "fwd x=2x16x6x6 w=4x16x3x3 dtype=i8 fuse=bias beta=1",
    "fwd x=1x2x5 w=3x2x2 data=const:inf plan=function",
    "FWD x=1×2×5×5 w=3×2×2×2 y=1x3x4x4 pad=valid dtype=half layout=channels_last",
]

_SMALL = "'fwd x=1x2x5 w=3x2x2'"
_OWN = "'fwd x=1x1x3 w=1x1x1' --tensors tensors.npz"
# Each runs in a fresh folder from `furnish`. The words in braces are the ids of the corpus's faults.
USES = [
    f"check {_SMALL} --target example --plans offered",
    f"check 'fwd x=1x2x5 w=3x2x2 dtype=bf16' {FLAWED}",
    f"check {_SMALL} --target kernel.py:aborts",
    "check cases.txt --target kernel:convolve",
    f"check 'fwd x=1x2x5x5 w=3x2x2x2' {FLAWED}",
    "check 'fwd x=1x2x5 w=3x4x2' --target example",
    f"check {_SMALL} --target nothing",
    "model train.py",
    f"check {_OWN} --result right.npy",
    f"check {_OWN} --result wrong.npy",
    f"minimize 'fwd x=1x1x1 w=1x1x1 dtype=bf16' {FLAWED} --corpus new --seconds 20",
    f"minimize {_SMALL} {FLAWED}",
    "list",
    "list --corpus missing",
    "list --no-such-flag",
    "show {wrong}",
    "show {pending}",
    "show ffffffffffff",
    "list --target flawed --kind defect --since 2020-01-01",
    "list --campaign last",
    "list --environment nowhere",
    "campaigns",
    "join {wrong} {input-changed} --note why",
    "split {error}",
    "mark {pending} ignored",
    "mark {wrong} open",
    "mark {input-changed} ignored --note later --link https://example.org/2",
    f"map {{error}} {FLAWED} --seconds 20",
    f"export {{wrong}} -o out --no-run --torch-seconds 0 {FLAWED}",
    f"replay {FLAWED} --junit out.xml",
    f"replay {{wrong}} {{error}} {FLAWED}",
    "replay --target mended.py:flawed",
    f"replay {FLAWED} --baseline mended.py --fail-on regression",
    "replay --target mended.py:flawed --baseline kernel.py",
    f"replay {FLAWED} --fail-on regression",
    "replay",
    "compare",
    "compare --fail-on any",
    "bisect {wrong}",
    "bisect 9e1512b0e111 --corpus shipped no-such-build",
    "show 9e1512b0e111 --corpus shipped",
    "report",
    f"burn {_SMALL} --target example --count 3",
    f"burn 'fwd x=1x2x5 w=3x2x2 dtype=bf16' {FLAWED} --count 3",
    "doctor --target example",
    "corpus merge convfuzz-corpus --corpus new",
    "corpus compact",
    "corpus verify",
    "run shapes.toml --target onednn",
    "run --time 0 --target example",
    "run --resume",
]
# The keys whose values are promised too. The others hold prose, times or this machine's name.
VALUES = {"id", "case", "plan", "verdict", "status", "state", "effect", "regression"}
CAMPAIGN_CASES = 48


def write_corpus(folder):
    """Returns the ids by verdict, and the summary of the campaign that is left unfinished."""

    def do(words):
        done = command([*shlex.split(words), "--json"], folder)
        assert done.status < 2, done.err
        return done.records

    lines = "fwd x=2x3x9 w=2x3x2 dtype=bf16\ndgrad x=2x3x9 w=2x3x2 stride=2\nfwd x=1x2x5 w=3x2x2"
    finish(process(["run", "--from", lines, "--workers", "1", *FLAWED.split()], folder))
    [own] = do(f"check 'wgrad x=1x1x3 w=1x1x1 dtype=f64' --tensors gradients.npz {FLAWED}")
    do(f"minimize '{own['case']}' {FLAWED}")
    ids = {fault["verdict"]: fault["id"] for fault in do("list")}
    do(f"map {ids['wrong']} {FLAWED}")
    do(f"mark {ids['wrong']} known --note 'Adds 1 — in bf16' --link https://example.org/1")
    do(f"mark {ids['error']} ignored")
    do("minimize 'fwd x=1x1x2 w=1x1x1' 'wgrad x=1x1x2 w=1x1x1' --target kernel.py:aborts")
    (aborts,) = do("list --target aborts")
    *_, ids["split"] = aborts["ids"]
    do(f"split {ids['split']} --note 'another abort'")
    do(f"mark {aborts['id']} known")
    do(f"join {ids['wrong']} {ids['error']} --note 'one cause'")
    do(f"replay {FLAWED}")
    do("replay --target mended.py:flawed")

    words = f"run --cases {CAMPAIGN_CASES} --seed 1 --workers 1 --target kernel.py:floods --json"
    started = process(words.split(), folder, SLOW="0.3")
    while "Pending" not in (listed := command(["list"], folder).out):
        assert started.poll() is None
        time.sleep(0.1)
    started.send_signal(signal.SIGINT)
    done = finish(started)
    assert done.status == 130
    ids["pending"] = listed.partition("Pending")[2].splitlines()[1].split()[0]
    do("corpus compact")
    return ids, done.records[-1]


def observe(words, folder):
    done = command([*shlex.split(words), "--json"], folder)
    records = done.records
    answers = [] if words.startswith("doctor") else records  # Those depend on the machine.
    values = [{key: record[key] for key in record if key in VALUES} for record in answers]
    return {"status": done.status, "keys": shown_keys(records), "values": values}


def shown_keys(records):
    """The keys of JSON records that the manual names."""
    return sorted(each for each in key_types(records) if f"`{each.partition(':')[0]}`" in MANUAL)


def shown_flags(name):
    return {flag: default for flag, default in flags(name).items() if re.search(rf"{flag}\b", MANUAL)}


def contents(location, folder):
    def do(*words):
        return command([*words, "--corpus", location, "--json"], folder).records

    faults = do("list")
    return {
        "ids": sorted(id for fault in faults for id in fault["ids"]),
        "faults": {fault["id"]: [fault["state"], *fault["ids"]] for fault in faults},
        "hits": sum(fault["hits"] for fault in faults),
        "rows": do("corpus", "verify")[-1]["rows"],
    }


def store(name, value):
    (HERE / "expected" / f"{name}.json").write_text(json.dumps(value, indent=1, ensure_ascii=False) + "\n")


def record(scratch):
    def fresh():
        return furnish(Path(tempfile.mkdtemp(dir=scratch)))

    shutil.rmtree(HERE / "format-2", ignore_errors=True)
    store("shipped-2", contents("shipped", scratch))
    ids, summary = write_corpus(folder := fresh())
    shutil.copytree(folder / "convfuzz-corpus", HERE / "format-2")
    shown = {name: command(["show", id, "--json"], folder).records[0] for name, id in ids.items()}
    resumed = finish(process(["run", "--resume", "--target", "kernel.py:floods", "--json"], fresh()))
    campaign = {key: summary[key] for key in ("campaign", "seed", "cases", "pending")}
    campaign["total"] = CAMPAIGN_CASES
    campaign["keys"] = {
        event: shown_keys([each for each in resumed.records if each["event"] == event])
        for event in ("progress", "fault", "summary")
    }
    store("format-2", contents("convfuzz-corpus", folder) | {"shown": shown, "unfinished": campaign})

    store("flags", {name: shown_flags(name) for name in COMMANDS})
    store("uses", {words: observe(words, fresh()) for words in (use.format(**ids) for use in USES)})
    store("signatures", {name: parameters(getattr(convfuzz, name)) for name in convfuzz.__all__})
    store("attributes", {line: attributes(convfuzz.Case.parse(line)) for line in LINES[-12:]})
    store("received", {line: received(line) for line in LINES})


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        record(scratch)
