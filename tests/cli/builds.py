"""Two builds of a function whose outcomes a test plants, and commands that run them without Ray."""

import contextlib
from unittest import mock

from release.surface import command

from convfuzz.campaign.messages import Answered, Joined
from convfuzz.campaign.worker import Worker
from convfuzz.farm.opening import OpenFarm

KERNEL = """
import os, random
import numpy as np
from convfuzz.targets.example import convolve

def conv(case, x, w, y):
    how = {planted!r}.get(case.x[1], {rest!r})
    if how == "refuses" or case.op != "fwd":
        raise NotImplementedError
    if how == "raises":
        raise RuntimeError("no kernel")
    if how == "lossy" and case.dtype == "f32":
        x = (np.array(x).view("u4") & 0xFFFFE000).view("f4")
    convolve(case, x, w, y)
    if how == "once" and not os.path.exists(mark := f"{{__file__}}.{{case.x[1]}}"):
        open(mark, "w").close()
        how = "wrong"
    if how == "wrong" or (how == "flaky" and random.SystemRandom().random() < 0.7):
        y[(0,) * y.ndim] += 1
"""
OLD, NEW = (["--target", f"{each}/kernel.py:conv"] for each in ("old", "new"))
BASELINE = ["--baseline", "old/kernel.py"]
INCONCLUSIVE = "fwd x=1x9000x1 w=1x9000x1 dtype=f16 compute=f16 data=normal"


def layer(channels, more=""):
    return f"fwd x=2x{channels}x5 w=3x{channels}x2 {more}".strip()


class OneWorker:
    """A farm whose one real worker does each task at once, in this process."""

    size, expecting = 1, False

    def __init__(self, worker):
        self._worker, self._events = worker, [Joined(0, "here", worker.environment, 0.0)]

    def events(self, seconds):
        events, self._events = self._events, []
        return events

    def submit(self, worker, task, updates):
        self._events.append(Answered(worker, task, self._worker.do(task, updates)))

    def halt(self, worker):
        self._worker.halt()


@contextlib.contextmanager
def _one_worker(setup, *_, **__):
    with contextlib.closing(Worker(setup)) as worker:
        yield OpenFarm(OneWorker(worker), setup.spec)


class Builds:
    def __init__(self, folder):
        self.folder = folder

    def plant(self, build, planted=(), rest="passes"):
        """`planted` says how a case with so many channels comes out, and `rest` how all others do."""
        (self.folder / build).mkdir(exist_ok=True)
        (self.folder / build / "kernel.py").write_text(KERNEL.format(planted=dict(planted), rest=rest))

    def __call__(self, *words):
        with mock.patch("convfuzz.commands.run.open_farm", _one_worker):
            done = command(words, self.folder)
        assert "Unexpected trouble" not in done.err, done.err
        return done

    def run(self, lines, *words):
        (self.folder / "layers.txt").write_text("\n".join(lines))
        return self("run", "--from", "layers.txt", *NEW, *words)

    def store(self, line, state=None):
        """Minimizes a case on the old build, and marks its fault."""
        (fault,) = self("minimize", line, *OLD, "--json").records
        if state:
            self("mark", fault["id"], state)
        return fault["id"]


def last_line(done):
    return (done.err if done.status > 1 or done.out.startswith("{") else done.out).splitlines()[-1]
