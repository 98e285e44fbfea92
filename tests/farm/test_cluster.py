"""Faults of the farm, on a real Ray cluster. Starting a campaign is the dear part, so each shows several."""

import resource
import shutil
from pathlib import Path

import psutil
import pytest
from farm.function import SEED, assert_each_counted_once, write_function
from farm.rig import PLAIN, SANDBOX, WORKER, Cluster, Running, finished, named, signal_all
from farm.survival import counted_indices, lose_a_node_and_then_the_driver

from convfuzz.corpus.store import Corpus


@pytest.fixture(scope="module")
def cluster():
    with Cluster() as cluster:
        cluster.add({"KERNEL_LOG": f"{cluster.folder}/head.log"})
        yield cluster


class Site:
    """A user's folder with a function in it, and the nodes that one test adds to the head."""

    def __init__(self, cluster, folder):
        self.cluster, self.folder, self.nodes = cluster, folder, []
        self.variables = dict(cluster.variables)
        self.options = ["--address", cluster.address, "--target", "mine/kernel.py:conv"]
        Path(cluster.folder, "head.log").write_text("")
        write_function(folder)

    def add(self, name, **variables):
        self.nodes.append(self.cluster.add({"KERNEL_LOG": str(self.folder / f"{name}.log"), **variables}))
        return self.nodes[-1]

    def start(self, *options, how=Running):
        arguments = ["run", PLAIN, "--seed", SEED, "--workers", 1, *self.options, *options]
        return how(*arguments, cwd=self.folder, variables=self.variables)

    def log(self, name="*"):
        files = [*self.folder.glob(f"{name}.log"), *Path(self.cluster.folder).glob(f"{name}.log")]
        return [line for file in files for line in file.read_text().splitlines()]

    @property
    def corpus(self):
        return Corpus.open(str(self.folder / "convfuzz-corpus"))

    def assert_each_counted_once(self, summary, indices):
        return assert_each_counted_once(summary, indices, self.log(), self.corpus)


@pytest.fixture
def site(cluster, tmp_path):
    site = Site(cluster, tmp_path)
    yield site
    for node in site.nodes:
        node.kill()


@pytest.mark.slow
def test_a_campaign_outlives_a_killed_node_a_killed_driver_and_ctrl_c(site):
    site.add("second")
    victim = site.add("third")

    def start(*options):
        return site.start("--time", "10m", *options)

    summary = lose_a_node_and_then_the_driver(site.cluster, start, victim, workers=3, per_node=1, faults=1)
    site.assert_each_counted_once(summary, counted_indices(site.corpus))
    assert not summary["finished"]
    assert summary["next"][-1].startswith("convfuzz run --resume --target ")


@pytest.mark.slow
def test_a_campaign_outlives_killed_workers_a_frozen_node_and_a_full_disk(site):
    second = site.add("second")
    site.variables["CONVFUZZ_SILENCE"] = "3"
    with site.start("--time", "10m") as first:
        first.until_workers(2)

        shutil.rmtree(site.folder / "mine")  # A node can have the function only by shipping.
        third = site.add("third")
        first.until(lambda: len(site.log("third")) > 1, "the new node runs a case")
        assert all(path.startswith(site.cluster.folder) for path in site.log("third")[0].split()[1:])

        first.until(lambda: first.events("fault"), "a fault")
        signal_all(named(third.processes(), SANDBOX), psutil.Process.kill)
        signal_all(named(second.processes(), WORKER), psutil.Process.kill)
        first.until_said(f"({second.id}) was lost: its process died")
        calls = len(site.log("second"))
        first.until(lambda: len(site.log("second")) > calls + 20, "another worker takes its place")

        with third.frozen():
            first.until_said(f"({third.id}) was lost: it was silent for 3 s")
            stored = first.until_it_goes_on()
            first.process.rlimit(resource.RLIMIT_FSIZE, (0, 0))  # Each write fails, as on a full disk.
            assert first.wait() == 2
    assert "Pausing. Can't write to the corpus" in first.words
    assert "run --resume" in first.words.splitlines()[-1]
    site.cluster.wait_until_idle()
    assert first.stored() >= stored

    third.kill()
    write_function(site.folder)
    # Past every case that was run, so that each stored hit belongs to the total.
    total = len(site.log()) + 50
    last = site.start("--resume", "--cases", total, how=finished)
    assert last.status == 1
    failing = site.assert_each_counted_once(last.summary, range(total))
    (fault,) = last.summary["met"]
    assert (fault["id"], fault["hits"]) == (first.events("fault")[0]["id"], len(failing))
    assert last.summary["finished"] and not last.summary["pending"]
    site.cluster.wait_until_idle()


@pytest.mark.slow
def test_each_kind_of_node_has_its_own_results_and_a_broken_node_is_left_out(site):
    site.add("mended", KERNEL_MENDED="yes")
    broken = site.add("broken", KERNEL_BROKEN="libkernel.so is missing")
    run = site.start("--cases", 40, how=finished)
    assert run.status == 1
    (notice,) = [line for line in run.words.splitlines() if "Leaving out the node" in line]
    assert broken.id in notice and "libkernel.so is missing" in notice
    good, bad = sorted(run.summary["environments"], key=lambda each: "wrong" in each["verdicts"])
    assert good["cases"] == bad["cases"] == 40
    assert "wrong" not in good["verdicts"]
    assert [fault["environment"] for fault in run.summary["met"]] == [bad["label"]]

    broken.kill()
    replay = finished("replay", *site.options, cwd=site.folder, variables=site.variables)
    assert replay.status == 1
    statuses = sorted((each["status"], each["environment"]) for each in replay.records)
    assert statuses == [("fixed", good["label"]), ("reproduced", bad["label"])]
    site.cluster.wait_until_idle()


@pytest.mark.slow
def test_a_cluster_without_a_usable_node_is_refused_with_the_cause(site):
    run = site.start("--target", "cudnn", how=finished)
    assert run.status == 2
    assert "No node can test cudnn" in run.words and "it has no GPU" in run.words
