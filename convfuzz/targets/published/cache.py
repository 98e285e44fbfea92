"""The folder that keeps fetched builds."""

import contextlib
import json
import os
import shutil
import socket
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import psutil

from convfuzz.errors import UserError
from convfuzz.targets.published.fetcher import tell

_SCRATCH = ".fetching-"
# In each build: the size of each of its libraries. One that is cut short crashes the process that loads it.
_SIZES = ".sizes.json"
# No fetch takes this long. Only its age tells that one of another host, which shares the cache, was killed.
_ABANDONED_SECONDS = 24 * 3600


def cache_folder() -> Path:
    return (
        Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "convfuzz" / "builds"
    )


def cached(prefix: str) -> dict[str, Path]:
    """The cache's folders whose names start with `prefix`, by the rest of the name."""
    _sweep()
    return {each.name.removeprefix(prefix): each for each in cache_folder().glob(f"{prefix}*")}


def cached_build(name: str, make: Callable[[Path], None]) -> Path:
    """The cache's folder of that name. It appears whole or not at all, also if two commands fetch at once.

    `make` gets the path of the folder to make, and may keep scratch files beside it.
    """
    _sweep()
    folder = cache_folder() / name
    if folder.exists():
        require_whole(folder)
        return folder
    tell(f"Adding {name} to {folder.parent}")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(
            prefix=f"{_own_scratch()}{os.getpid()}@", dir=folder.parent
        ) as scratch:
            make(build := Path(scratch, "build"))
            (build / _SIZES).write_text(json.dumps(_library_sizes(build)))
            build.rename(folder)
    except OSError as error:
        if not folder.exists():
            raise UserError(
                f"Can't write {folder}: {error.strerror}. Set XDG_CACHE_HOME to a folder with room."
            ) from None
    return folder


def require_whole(folder: Path) -> None:
    """Raises UserError if a folder of the cache no longer has the libraries that were fetched."""
    if folder.parent != cache_folder():
        return
    found = _library_sizes(folder)
    try:
        fetched = dict(json.loads((folder / _SIZES).read_text()))
    except (OSError, ValueError, TypeError):  # Then its libraries are all that there is to go by.
        fetched = found
    changed = [name for name, size in fetched.items() if found.get(name) != size]
    if changed or not found:
        what = f"{changed[0]} has changed or is gone" if changed else "it holds no library"
        raise UserError(f"The cached build {folder} is damaged: {what}. Delete it, and it is fetched again.")


def _library_sizes(folder: Path) -> dict[str, int]:
    return {
        str(file.relative_to(folder)): file.stat().st_size for file in folder.rglob("*.so*") if file.is_file()
    }


def _own_scratch() -> str:
    """How the names of this host's scratch folders start. The fetching process's id follows."""
    return f"{_SCRATCH}{socket.gethostname()}@"


def _sweep() -> None:
    """Removes the scratch folders of fetches that were killed."""
    for folder in cache_folder().glob(f"{_SCRATCH}*"):
        pid = folder.name.removeprefix(_own_scratch()).partition("@")[0]
        with contextlib.suppress(OSError):  # Its fetch may just have ended.
            is_old = time.time() - folder.stat().st_mtime > _ABANDONED_SECONDS
            if is_old or (pid.isdecimal() and not psutil.pid_exists(int(pid))):
                shutil.rmtree(folder, ignore_errors=True)
