"""Where one sandbox spends its time on cuDNN: in each kind of library call, waiting, or in convfuzz."""

import argparse
import itertools
import os
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

from convfuzz.case.model import Case
from convfuzz.importers.read import read_cases
from convfuzz.runner import notepad
from convfuzz.runner.child import make_lanes
from convfuzz.runner.job import Job, Reply
from convfuzz.runner.session import Session
from convfuzz.targets.cudnn.constants import Attr
from convfuzz.targets.cudnn.load import Cudnn
from convfuzz.targets.load import load, preload
from convfuzz.targets.spec import resolve

_WAITING = "waiting for the GPU"


def heading(name: str, arguments: tuple[Any, ...]) -> str:
    if name == "BackendGetAttribute" and arguments[1] == Attr.ENGINEHEUR_RESULTS:
        return "cuDNN: heuristics"
    if name == "BackendFinalize":
        return "cuDNN: building graphs, engines and plans"
    if name == "BackendExecute" or name.startswith("Convolution"):
        return "cuDNN: launches"
    return "cuDNN: legacy queries" if name.startswith("GetConvolution") else "cuDNN: descriptors"


class Stopwatch:
    def __init__(self) -> None:
        self.seconds: Counter[str] = Counter()

    def timed(self, function: Callable[..., Any], label: Callable[[tuple[Any, ...]], str]) -> Any:
        def call(*arguments: Any) -> Any:
            began = time.perf_counter()
            answer = function(*arguments)
            took = time.perf_counter() - began
            self.seconds[label(arguments)] += took
            return answer

        return call


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=700, help="About one worker's share of mixed.txt.")
    count = parser.parse_args().cases
    cases = list(itertools.islice(read_cases(str(Path(__file__).with_name("mixed.txt")), print), count))
    began, spec = time.perf_counter(), resolve("cudnn")
    preload(spec)
    target = load(spec)
    assert isinstance(target, Cudnn)
    memory = os.memfd_create("notepad")
    os.ftruncate(memory, notepad.SIZE)
    pad = notepad.Notepad(memory)
    lanes, replies = make_lanes(True, pad, None, 14), []
    session = Session(target, lanes, pad, {}, replies.append)
    print(f"loading: {time.perf_counter() - began:.1f} s")

    watch = Stopwatch()
    for name, function in list(vars(target.library).items()):
        if name[0].isupper():
            setattr(target.library, name, watch.timed(function, lambda given, n=name: heading(n, given)))
    for lane in lanes:
        lane.collect = watch.timed(lane.collect, lambda _: _WAITING)
    for turn in ("cold", "warm"):
        replies.clear()
        watch.seconds.clear()
        report(turn, screen(session, cases), watch.seconds, replies, len(cases))


def screen(session: Session, cases: list[Case]) -> float:
    began = time.perf_counter()
    for serial, case in enumerate(cases):
        session.start(serial, Job(case))
    while session.busy:
        session.advance()
    return time.perf_counter() - began


def report(turn: str, total: float, seconds: Counter[str], replies: list[Reply], cases: int) -> None:
    runs = sum(len(reply.runs) for reply in replies)
    print(f"{turn}: {cases} cases, {runs:,} runs in {total:.1f} s, {runs / total:,.0f} runs/s")
    rest = {"convfuzz, its own launches and this stopwatch": total - sum(seconds.values())}
    for label, spent in (seconds + Counter(rest)).most_common():
        print(f"  {1000 * spent / cases:6.2f} ms a case  {spent / total:4.0%}  {label}")


if __name__ == "__main__":
    main()
