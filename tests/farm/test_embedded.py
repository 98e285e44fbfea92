"""How the Ray that `run` starts for itself begins and ends. Each way leaves no process and no folder."""

import os
import shutil
import signal
import tempfile
import time
from pathlib import Path

import psutil
import pytest
from farm.rig import PLAIN, SANDBOX, Running, family, finished, living, named, signal_all, wait_for

from convfuzz.campaign.messages import BatchTask, Joined, WorkerSetup
from convfuzz.errors import UserError
from convfuzz.farm import embedded
from convfuzz.farm.opening import open_farm
from convfuzz.generate.config import load_config
from convfuzz.targets.registry import resolve

CAMPAIGN = ["run", PLAIN, "--target", "example", "--workers", 1, "--time", "10m"]
SOUND_NODE = "class Node:\n    start_api_server = None\n"


@pytest.fixture(autouse=True)
def ray_tmp(monkeypatch):
    """Where Ray's folder goes. Every test must leave it empty."""
    folder = Path(tempfile.mkdtemp(prefix="ray", dir="/tmp"))
    monkeypatch.setenv("RAY_TMPDIR", str(folder))
    yield folder
    left = list(folder.iterdir())
    shutil.rmtree(folder)
    assert not left


def fake_ray(folder, version="2.61.0", node=SOUND_NODE, cluster=False):
    """A package that has only what is read before Ray starts."""
    private = folder / "ray" / "_private"
    private.mkdir(parents=True)
    (folder / "ray" / "__init__.py").write_text(
        f"from ray._private import ray_constants, utils\n__version__ = {version!r}\n"
        "def init(**_):\n    raise OSError('gcs_server is missing')\n"
    )
    (private / "ray_constants.py").write_text(f"ENABLE_RAY_CLUSTER = {cluster}\n")
    (private / "utils.py").write_text("def get_num_cpus(**_):\n    return 1\n")
    (private / "node.py").write_text(node)


@pytest.mark.parametrize(
    ("broken", "words"),
    [
        ({"node": "import lost_part"}, "Ray is missing or broken: No module named 'lost_part'. Install it"),
        ({"node": "import os; os.write(2, b'bad build'); os._exit(1)"}, "Ray doesn't start: bad build"),
        ({}, "Ray doesn't start here: gcs_server is missing"),
        ({"version": "2.99.0"}, "can't be sure that Ray 2.99.0 stays on loopback.* pip install 'ray>=2.52,<"),
        ({"node": "class Node: pass"}, "can't be sure"),
        ({"cluster": True}, "can't be sure"),
    ],
)
def test_a_ray_that_is_broken_or_may_leave_loopback_is_refused(tmp_path, monkeypatch, broken, words):
    fake_ray(tmp_path, **broken)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr("convfuzz.farm.opening._needs_gpu", lambda *_, **__: False)
    with pytest.raises(UserError, match=words), open_farm(WorkerSetup(resolve("example", None)), None, 1):
        pass


def test_a_broken_ray_is_our_trouble_and_no_fault(tmp_path):
    (tmp_path / "ray.py").write_text(
        "raise ImportError('libray.so is missing')"
    )  # First on `python -m`'s path.
    run = finished(*CAMPAIGN, cwd=tmp_path)
    assert run.status == 2 and "libray.so is missing" in run.words


def test_a_temporary_folder_too_deep_for_rays_sockets_is_passed_over(ray_tmp, tmp_path, monkeypatch):
    assert embedded.folder_parent() == str(ray_tmp)
    monkeypatch.setenv("RAY_TMPDIR", str(tmp_path))
    assert embedded.folder_parent() == "/tmp"


@pytest.mark.parametrize(
    ("signals", "status"),
    [([signal.SIGTERM], 130), ([signal.SIGINT, signal.SIGINT], 130), ([signal.SIGKILL], -signal.SIGKILL)],
)
def test_a_signal_while_ray_starts_ends_it_all(tmp_path, signals, status):
    with Running(*CAMPAIGN, cwd=tmp_path) as run:
        run.until(lambda: named(family(run.process), "gcs_server"), "Ray's first process")
        for number in signals:
            run.signal(number, whole_group=True)
            time.sleep(0.01)  # Two signals that arrive together count as one.
        assert run.wait() == status


@pytest.mark.slow
def test_sigterm_to_every_process_of_a_job_still_gives_a_summary(tmp_path):
    with Running(*CAMPAIGN, cwd=tmp_path) as run:
        run.until(run.stored, "a checkpoint")
        signal_all(family(run.process), psutil.Process.terminate)
        assert run.wait() == 130
    assert (run.summary["cases"], run.summary["faults"]) == (run.stored(), 0)


@pytest.mark.slow
@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_job_that_may_use_one_core_gets_one_worker(tmp_path):
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    try:
        run = finished("run", PLAIN, "--target", "example", "--time", "7s", cwd=tmp_path)
    finally:
        os.sched_setaffinity(0, cores)
    assert {each["workers"] for each in run.records if each["event"] == "progress"} == {1}


@pytest.mark.slow
def test_closing_waits_for_no_worker(tmp_path):
    (tmp_path / "stuck.py").write_text(
        "import pathlib, signal\n"
        "def conv(case, x, w, y):\n"
        "    signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())\n"
        "    pathlib.Path(__file__).with_name('called').touch()\n"
        "    signal.pause()\n"
    )
    setup, before = WorkerSetup(resolve(f"{tmp_path}/stuck.py:conv", None), load_config(str(PLAIN))), own()
    with open_farm(setup, None, 1) as (farm, _):
        (joined,) = wait_for(lambda: farm.events(0.1), "a worker")
        assert isinstance(joined, Joined)
        farm.submit(joined.worker, BatchTask(range(1), ("fwd x=1x1x1 w=1x1x1",)), [])
        wait_for((tmp_path / "called").exists, "the call")
        started = own() - before
        assert named(started, SANDBOX)
        signal_all(started, psutil.Process.suspend)  # None can end by itself, or agree to.
    wait_for(lambda: not living(started), "its processes to end")


def own():
    return set(family(psutil.Process()))
