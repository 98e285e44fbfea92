"""`model` sees all of a program's processes and threads, or says that it didn't."""

import os
import signal
import socket
import subprocess
import sys
import time

import psutil
import pytest
from driving import convfuzz
from torch_scripts import check, needs_torch, plant, record, write

from convfuzz.modelcheck.pytorch import horizon
from convfuzz.modelcheck.pytorch.horizon import Horizon

LOOP = "while True:\n    F.conv1d(torch.ones(1, 1, 2), torch.ones(1, 1, 1))\n"


def is_gone(file):
    """Whether the process whose id is in the file has ended."""
    try:
        return psutil.Process(int(file.read_text())).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


@needs_torch
def test_each_death_is_named_and_what_a_program_ends_or_expects_to_fail_is_not(tmp_path):
    file = write(
        tmp_path,
        """
        import ctypes, multiprocessing, os, subprocess, threading, time
        layer, fork = nn.Conv1d(1, 2, 1), multiprocessing.get_context("fork")
        def crash():
            layer(torch.ones(1, 1, 3))
            ctypes.string_at(0)
        def run(worker):
            worker.start()
            worker.join()
        with fork.Pool(1) as pool:
            pool.apply(abs, [1])
        subprocess.run(["false"])
        torch.multiprocessing.set_sharing_strategy("file_system")
        shared = torch.ones(1).share_memory_()
        time.sleep(1)
        run(fork.Process(target=abs, args=[1]))
        run(fork.Process(target=crash))
        run(fork.Process(target=lambda: os.kill(os.getpid(), 9)))
        run(fork.Process(target=lambda: 1 / 0))
        threading.excepthook = print
        run(threading.Thread(target=lambda: [][0], name="trainer"))
        """,
    )
    recording = record(file)
    assert recording.troubles == [
        "A process of train.py died of signal 11 (Segmentation fault).",
        "A process of train.py died of signal 9 (Killed).",
        "A process of train.py failed with status 1.",
        "Its thread trainer failed: IndexError: list index out of range.",
    ]
    assert [call.direction for call in recording.calls] == ["forward", "weight gradient"]


@needs_torch
@pytest.mark.slow
def test_a_process_that_escapes_or_dies_under_a_shell_costs_the_all_clear(tmp_path):
    write(tmp_path, "import os\nos.abort()", name="dies.py")
    write(tmp_path, "F.conv1d(torch.ones(1, 1, 2), torch.ones(1, 1, 1))", name="layer.py")
    python = sys.executable
    line = f"{python} layer.py; PYTHONPATH=. {python} layer.py; {python} dies.py; true"
    done = convfuzz("model", "--", "sh", "-c", line, cwd=tmp_path)
    assert done.returncode == 2 and "1 call is right" in done.stdout
    assert "A process of dies.py vanished" in done.stderr
    assert f"without being recorded: {python} layer.py" in done.stdout


@needs_torch
def test_a_program_on_another_pytorch_is_not_taken_for_ours(tmp_path):
    write(tmp_path, "", head="", name="torch.py")
    (trouble,) = record(write(tmp_path, "import torch", head="")).troubles
    assert "train.py runs on another PyTorch" in trouble


@needs_torch
@pytest.mark.slow
def test_training_that_goes_on_in_the_background_after_a_validation_pass_is_checked(tmp_path, monkeypatch):
    plant("weight", tmp_path, monkeypatch)
    text = """
        import time
        layer, end = nn.Conv1d(2, 2, 2), time.time() + 7
        with torch.no_grad():
            while time.time() < end:
                layer(torch.ones(1, 2, 4)), time.sleep(0.05)
        layer(torch.ones(1, 2, 4)).sum().backward()
        """
    training = write(tmp_path, text, name="training.py")
    report = check(
        write(tmp_path, f"import subprocess, sys\nsubprocess.Popen([sys.executable, '{training}'])", "")
    )
    assert [(row.direction, row.status) for row in report.rows] == [
        ("forward", "fine"),
        ("weight gradient", "wrong"),
    ]
    assert report.ending().status == 1 and not report.recording.troubles


@needs_torch
def test_a_script_that_a_default_stops_gets_no_all_clear(tmp_path, monkeypatch):
    monkeypatch.setattr(horizon, "QUIET_SECONDS", 0.1)
    (trouble,) = record(write(tmp_path, LOOP)).troubles
    assert "was stopped" in trouble and "give --wait or --time" in trouble


@needs_torch
def test_a_pause_between_two_phases_is_no_reason_to_stop(tmp_path):
    text = """
        import time
        for size in (2, 2, 2, 2, 2, 3):
            time.sleep(1.5 * (size - 2))
            F.conv1d(torch.ones(1, 1, size), torch.ones(1, 1, 1))
        """
    recording = record(write(tmp_path, text), quiet_seconds=1)
    assert len(recording.calls) == 2 and not recording.notes


@pytest.mark.parametrize(
    ("given", "elapsed", "quiet", "is_asked"),
    [
        ({}, 100, 59, None),
        ({}, 100, 61, False),
        ({}, 601, 0, False),
        ({"quiet_seconds": 5}, 100, 6, True),
        ({"quiet_seconds": 0}, 100, -1, None),
        ({"quiet_seconds": 5}, 601, 0, False),
        ({"seconds": 900}, 800, 700, None),
        ({"seconds": 900}, 901, 0, True),
        ({"step": "500"}, 100, 61, True),
        ({"step": "nan"}, 601, 0, False),
    ],
)
def test_a_stop_is_asked_for_only_by_the_limit_that_the_user_gave(given, elapsed, quiet, is_asked):
    stop = Horizon(**given).stop(elapsed, quiet)
    assert (stop and stop.is_asked) is is_asked


DAEMON = """
    import os, pathlib, time
    if not os.fork():
        os.setsid()
        pathlib.Path(__file__ + ".new").write_text(str(os.getpid()))
        os.rename(__file__ + ".new", __file__ + ".id")
        time.sleep(100)
    """


@needs_torch
def test_a_daemon_is_waited_for_and_then_ended(tmp_path):
    recording = record(write(tmp_path, DAEMON, head=""), quiet_seconds=1)
    assert "was stopped" in recording.notes[0] and is_gone(tmp_path / "train.py.id")


@needs_torch
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGKILL])
def test_nothing_outlives_convfuzz_however_that_ends(number, tmp_path):
    command = [sys.executable, "-m", "convfuzz", "model", write(tmp_path, DAEMON, head="")]
    with subprocess.Popen(command, cwd=tmp_path, env=os.environ | {"TMPDIR": str(tmp_path)}) as process:
        while not (tmp_path / "train.py.id").exists():
            assert process.poll() is None
            time.sleep(0.05)
        process.send_signal(number)
    end = time.monotonic() + 20
    while not is_gone(tmp_path / "train.py.id"):
        assert time.monotonic() < end
        time.sleep(0.05)


@needs_torch
@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["-m", "job", "--", "--epochs", "9"], "job.py --epochs 9"),
        (["job.py", "--", "--epochs", "9"], "job.py --epochs 9"),
        (["--", "no-such-launcher", "job.py"], "Can't run no-such-launcher: No such file"),
        (["job.sh"], "Put -- before a command"),
    ],
)
def test_each_way_to_name_a_program_passes_its_arguments_on(words, said, tmp_path):
    write(tmp_path, "import sys\nsys.exit(' '.join(sys.argv))", head="", name="job.py")
    done = convfuzz("model", *words, cwd=tmp_path)
    assert done.returncode == 2 and said in done.stderr


@needs_torch
@pytest.mark.slow
def test_every_rank_of_torchrun_is_checked(tmp_path, monkeypatch):
    file = write(
        tmp_path,
        """
        import os
        rank = int(os.environ["RANK"])
        open(f"{rank}.id", "w").write(str(os.getpid()))
        torch.distributed.init_process_group("gloo")
        net = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Conv1d(2, 3, 3)))
        while True:
            net(torch.rand(2, 2, 5 + rank)).sum().backward()
        """,
    )
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    launch = ["torchrun", "--nproc-per-node", 2, "--master-addr", "127.0.0.1", "--master-port", port, file]
    done = convfuzz("model", "--wait", 0.5, "--json", "--", *launch, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert sorted(row["case"].split(" w=")[0] for row in done.records) == [
        f"{op} x=2x2x{size}" for op in ("fwd", "wgrad") for size in (5, 6)
    ]
    assert is_gone(tmp_path / "0.id") and is_gone(tmp_path / "1.id")


@needs_torch
@pytest.mark.slow
def test_of_20_000_calls_the_first_rows_and_an_estimate_come_at_once(tmp_path):
    file = write(
        tmp_path, "for size in range(1, 20_001):\n    F.conv1d(torch.ones(1, 1, size), torch.ones(1, 1, 1))"
    )
    command = [sys.executable, "-m", "convfuzz", "model", file, "--json"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    with subprocess.Popen(command, cwd=tmp_path, **pipes) as process:
        try:
            assert '"status": "fine"' in next(line for line in process.stdout if line.startswith("{"))
            assert " calls checked, about " in next(line for line in process.stdout if " left" in line)
            assert process.poll() is None
        finally:
            process.terminate()
