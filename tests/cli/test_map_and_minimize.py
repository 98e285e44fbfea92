"""`map` and `minimize` on stored faults: what they store, and what their exit status claims."""

import shutil
from dataclasses import replace

import pytest
from release.surface import command

from convfuzz.commands.mapping import map_fault
from convfuzz.corpus import catalog
from convfuzz.corpus.store import Corpus, CorpusWriteError
from convfuzz.errors import UserError
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.registry import resolve

KERNEL = """
from convfuzz.targets.example import convolve

def padded(case, x, w, y):
    if {declines}:
        raise NotImplementedError
    convolve(case, x, w, y)
    if case.op == "fwd" and max(case.pad_before) >= {least}:
        y += 1
"""
CASE = "fwd x=1x1x1 w=1x1x1"
TARGET = ["--target", "mine.py:padded"]


def write_kernel(folder, least=3, declines=False):
    (folder / "mine.py").write_text(KERNEL.format(least=least, declines=declines))


@pytest.fixture(scope="module")
def minimized(tmp_path_factory):
    folder = tmp_path_factory.mktemp("minimized")
    write_kernel(folder)
    assert command(["minimize", f"{CASE} pad=3", *TARGET], folder).status == 1
    return folder


@pytest.fixture
def folder(minimized, tmp_path):
    return shutil.copytree(minimized, tmp_path / "copy", ignore=shutil.ignore_patterns("__pycache__"))


def stored(folder):
    (fault,) = catalog.faults(Corpus.open(str(folder / "convfuzz-corpus")))
    return fault


def mapped(folder, seconds):
    said = []
    with Sandbox(resolve(f"{folder / 'mine.py'}:padded")) as sandbox:
        finding, _ = map_fault(
            sandbox, str(folder / "convfuzz-corpus"), stored(folder), seconds, 0, said.append
        )
    return finding, " ".join(said)


def test_a_map_takes_another_finding_if_the_smallest_passes_here(folder):
    (failing,) = (fault := stored(folder)).findings
    passing = replace(
        failing, run=replace(failing.run, case=failing.run.case.replace(pad_before=0, pad_after=0))
    )
    fault = replace(fault, findings=(passing, failing))
    with Sandbox(resolve(f"{folder / 'mine.py'}:padded")) as sandbox:
        finding, _ = map_fault(sandbox, str(folder / "convfuzz-corpus"), fault, 0, 0, lambda _: None)
    assert fault.smallest is passing and finding.run.case == failing.run.case


def test_a_map_that_runs_out_of_time_says_so_and_loses_no_sample(folder):
    before = stored(folder).smallest.region
    assert "--seconds" in mapped(folder, 0)[1]
    assert before.sweeps and stored(folder).smallest.region == before


@pytest.mark.slow
def test_a_map_of_another_version_borrows_no_sample_and_stores_nothing(folder):
    before = stored(folder).smallest
    write_kernel(folder, least=2)
    with pytest.raises(UserError, match="before any neighbour had run"):
        mapped(folder, 0)
    assert "isn't stored: the fault was found on" in mapped(folder, 2)[1]
    assert stored(folder).smallest == before


def test_a_corpus_that_cannot_be_written_can_still_be_mapped(folder, monkeypatch):
    def refuse(*_):
        raise CorpusWriteError("Permission denied.")

    monkeypatch.setattr("convfuzz.corpus.folder.Folder.publish", refuse)
    finding, said = mapped(folder, 1)
    assert finding.region.sweeps and "isn't stored. Permission denied." in said


@pytest.mark.parametrize(
    ("version", "status"), [({"least": 9}, 0), ({"declines": True}, 2)], ids=["mended", "declined"]
)
def test_minimizing_a_fault_exits_0_only_if_its_case_passes(folder, version, status):
    write_kernel(folder, **version)
    done = command(["minimize", stored(folder).id[:2], *TARGET], folder)
    assert (done.status, "got no verdict" in done.err) == (status, bool(status)), done


@pytest.mark.parametrize(
    ("other", "status"),
    [("fwd x=1x9000x1 w=1x9000x1 dtype=f16 compute=f16 data=normal", 2), (f"{CASE} plan=gone", 2)],
)
def test_minimize_gives_no_all_clear_past_an_inconclusive_case_and_makes_no_corpus(tmp_path, other, status):
    assert command(["minimize", CASE, other, "--target", "example"], tmp_path).status == status
    assert not list(tmp_path.iterdir())


def test_a_file_named_like_an_id_is_a_file(tmp_path):
    (tmp_path / "bad").write_text(CASE)
    assert command(["minimize", "bad", "--target", "example"], tmp_path).status == 0
    assert "one id at a time" in command(["minimize", "70cb", "33ed"], tmp_path).err


@pytest.mark.parametrize("name", ["map", "minimize"])
def test_the_damaged_file_that_held_a_fault_is_named(folder, name):
    id = stored(folder).id
    for file in (folder / "convfuzz-corpus" / "findings").iterdir():
        file.write_bytes(b"lost")
    done = command([name, id, *TARGET], folder)
    assert (done.status, "is damaged" in done.err) == (2, True)


def minimized_and_mapped(folder, condition, line):
    """What `minimize` says of a fault with this condition, and the record of `map`."""
    kernel = KERNEL.replace("max(case.pad_before) >= {least}", condition)
    (folder / "mine.py").write_text(kernel.format(declines=False))
    said, before = command(["minimize", line, *TARGET], folder).out, stored(folder).smallest
    (record,) = command(["map", before.id, *TARGET, "--json", "--layer-seconds", "0"], folder).records
    assert stored(folder).smallest.signature == before.signature
    return said, record


@pytest.mark.parametrize("tile", [8, 16, 64])
@pytest.mark.slow
def test_the_map_names_the_tile_whose_multiples_pass(tmp_path, tile):
    condition = f"y.shape[-1] > {tile} and y.shape[-1] % {tile}"
    _, record = minimized_and_mapped(tmp_path, condition, f"fwd x=1x1x{tile + 1} w=1x1x1")
    assert f"input size ≥ {tile + 1} and no multiple of {tile} on the last axis" in record["conditions"]


@pytest.mark.slow
def test_a_limit_on_a_product_is_called_rough_until_the_map_places_and_tests_it(tmp_path):
    said, record = minimized_and_mapped(tmp_path, "x.shape[0] * x.shape[1] > 100", "fwd x=10x11x1 w=1x11x1")
    assert "batch × channels ≥ 110 (100 passes and 110 fails, with nothing tried between)" in said
    assert record["region"].startswith("Needs: batch × channels ≥ 101. Fails with any")
    assert (record["inside"], record["outside"]) == ({"failed": 24, "tried": 24}, {"failed": 0, "tried": 24})
