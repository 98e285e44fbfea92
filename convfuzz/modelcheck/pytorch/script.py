"""Runs a user's program under the keeper, and records its convolutions while others check them."""

import contextlib
import importlib.util
import json
import os
import selectors
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from convfuzz.errors import UserError
from convfuzz.modelcheck.calls import Recording
from convfuzz.modelcheck.pytorch.horizon import Horizon
from convfuzz.modelcheck.pytorch.listener import Listener
from convfuzz.modelcheck.pytorch.recorder import channel
from convfuzz.targets.gpu_wheels import torch_hint

# For the program's processes to reach their next convolution, where they wait to be ended.
_STOP_SECONDS = 10.0
_TICK_SECONDS = 0.05
_TAIL_BYTES = 2**14
_BOOT = (
    "import json, sys; sys.path[:], *rest = json.loads(sys.argv[1]); "
    "from convfuzz.modelcheck.pytorch.keeper import main; main(*rest)"
)


class Script(NamedTuple):
    command: Sequence[str]
    name: str
    """For sentences."""
    file: Path | None = None
    """If the command is convfuzz's Python on this file."""
    horizon: Horizon = Horizon()
    echo: bool = False
    """Whether to pass its output on to standard error."""

    @staticmethod
    def of_file(file: Path, arguments: Sequence[str] = ()) -> "Script":
        return Script([sys.executable, "--", str(file), *arguments], str(file), file)

    @staticmethod
    def of_module(module: str, arguments: Sequence[str] = ()) -> "Script":
        return Script([sys.executable, "-m", module, *arguments], module)


@contextlib.contextmanager
def recorded(script: Script, folder: Path) -> Iterator[Recording]:
    """The recording, which another thread fills. Afterwards none of the program's processes is left.

    `folder` is empty, and gets the tensors of the step and Inductor's kernels.
    """
    variables = _variables(script, folder)
    os.mkfifo(folder / channel.EVENTS)
    (folder / channel.FLAG).write_bytes(b"\0")
    # Being a writer too keeps the pipe from ending between the program's messages.
    with (folder / channel.EVENTS).open("r+b", buffering=0) as pipe:
        program = _Program(script, folder, variables, pipe.fileno())
        thread = threading.Thread(target=program.follow)
        thread.start()
        try:
            yield program.listener.recording
        finally:
            program.is_abandoned = True
            thread.join()


def _variables(script: Script, folder: Path) -> dict[str, str]:
    torch = importlib.util.find_spec("torch")
    if torch is None or torch.origin is None:
        raise UserError(f"A script's convolutions are recorded in PyTorch, which is missing. {torch_hint()}")
    search_path = filter(None, [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")])
    return {
        "PYTHONPATH": os.pathsep.join(search_path),
        # A launcher such as torchrun lies beside convfuzz's Python, even if its environment isn't activated.
        "PATH": os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)]),
        channel.FOLDER: str(folder),
        channel.STEP: script.horizon.step,
        channel.TORCH: str(Path(torch.origin).resolve().parent),
    }


class _Program:
    def __init__(self, script: Script, folder: Path, variables: dict[str, str], pipe: int) -> None:
        self.listener = Listener(script.file.name if script.file else "", script.horizon)
        self.is_abandoned = False
        self._echo, self._folder, self._output = script.echo, folder, b""
        theirs, self._lifeline = os.pipe()
        settings = [list(map(str, sys.path)), str(folder), theirs, list(script.command), variables]
        self._keeper = subprocess.Popen(
            [sys.executable, "-P", "-c", _BOOT, json.dumps(settings)],
            stdin=subprocess.DEVNULL if os.isatty(0) else None,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            pass_fds=[theirs],
            start_new_session=True,
        )
        os.close(theirs)
        self._selector = selectors.DefaultSelector()
        self._selector.register(pipe, selectors.EVENT_READ, self.listener.read)
        self._selector.register(self._keeper.stdout or 0, selectors.EVENT_READ, self._read_output)

    def follow(self) -> None:
        """Reads until the program ends or must be ended."""
        try:
            with self._keeper, self._selector:
                try:
                    is_over = self._listen()
                finally:
                    self._end()
                self.listener.finish(self._output.decode(errors="replace"), is_over, self._keeper.returncode)
        except Exception as error:
            self.listener.recording.troubles.append(f"The recording broke off: {error!r}.")
        finally:
            self.listener.recording.close()

    def _listen(self) -> bool:
        """Tells whether the program has ended by itself."""
        while not (self.is_abandoned or self.listener.has_seen_enough()):
            if self._is_over():
                return True
        with (self._folder / channel.FLAG).open("r+b") as flag:
            flag.write(b"\1")
        end = time.monotonic() + _STOP_SECONDS
        while not (self.is_abandoned or self.listener.is_parked) and time.monotonic() < end:
            if self._is_over():
                return not self.listener.has_parked_any
        return False

    def _is_over(self) -> bool:
        """Reads what there is. It is over once the keeper has ended and nothing is left to read."""
        has_ended = self._keeper.poll() is not None
        return not self._read(0 if has_ended else _TICK_SECONDS) and has_ended

    def _read(self, seconds: float) -> bool:
        ready = self._selector.select(seconds)
        for key, _ in ready:
            if chunk := os.read(key.fd, 2**16):
                key.data(chunk)
            else:
                self._selector.unregister(key.fileobj)
        return bool(ready)

    def _end(self) -> None:
        """The keeper may be writing to a full pipe, so that is emptied. What ending causes is no news."""
        os.close(self._lifeline)
        while self._keeper.poll() is None:
            for key, _ in self._selector.select(_TICK_SECONDS):
                os.read(key.fd, 2**16)
        if self._keeper.returncode < 0 and (group := self.listener.processes.launched):
            with contextlib.suppress(ProcessLookupError):
                os.killpg(group, signal.SIGKILL)

    def _read_output(self, chunk: bytes) -> None:
        self._output = (self._output + chunk)[-_TAIL_BYTES:]
        if self._echo:
            sys.stderr.buffer.write(chunk)
            sys.stderr.buffer.flush()
