"""Runs a program that lists or fetches packages, and shows its progress."""

import os
import subprocess
import sys
import time
from pathlib import Path

PROGRESS_SECONDS = 4.0


def run_python(*arguments: str, doing: str, scratch: Path | None = None) -> tuple[int, str]:
    """Its exit status and output. It works in `scratch`, whose size shows its progress."""
    started = time.monotonic()
    with subprocess.Popen(
        # Without -P, a pip.py in the user's folder would run instead of pip.
        [sys.executable, "-P", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        # pip's list of versions is its output, which a user's setting of `quiet` would silence.
        env=os.environ | {"PIP_QUIET": "0"} | ({"TMPDIR": str(scratch)} if scratch else {}),
    ) as process:
        try:
            while True:
                try:
                    said = process.communicate(timeout=PROGRESS_SECONDS)[0]
                    return process.returncode, said
                except subprocess.TimeoutExpired:
                    progress = f", {written(scratch)}" if scratch else ""
                    tell(f"{doing}: {time.monotonic() - started:.0f} s{progress}")
        finally:
            process.kill()


def written(folder: Path) -> str:
    try:
        size = sum(file.lstat().st_size for file in folder.rglob("*"))
    except OSError:  # Its files are being moved.
        size = 0
    return f"{size / 1e6:,.0f} MB written"


def tell(words: str) -> None:
    print(words, file=sys.stderr, flush=True)
