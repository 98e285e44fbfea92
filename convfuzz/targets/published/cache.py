"""The folder that keeps fetched builds."""

import os
import tempfile
from collections.abc import Callable
from pathlib import Path

from convfuzz.errors import UserError
from convfuzz.targets.published.fetcher import tell


def cache_folder() -> Path:
    return (
        Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "convfuzz" / "builds"
    )


def cached(prefix: str) -> dict[str, Path]:
    """The cache's folders whose names start with `prefix`, by the rest of the name."""
    return {each.name.removeprefix(prefix): each for each in cache_folder().glob(f"{prefix}*")}


def cached_build(name: str, make: Callable[[Path], None]) -> Path:
    """The cache's folder of that name. It appears whole or not at all, also if two commands fetch at once.

    `make` gets the path of the folder to make, and may keep scratch files beside it.
    """
    folder = cache_folder() / name
    if folder.exists():
        return folder
    tell(f"Adding {name} to {folder.parent}")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".fetching-", dir=folder.parent) as scratch:
            make(build := Path(scratch, "build"))
            build.rename(folder)
    except OSError as error:
        if not folder.exists():
            raise UserError(
                f"Can't write {folder}: {error.strerror}. Set XDG_CACHE_HOME to a folder with room."
            ) from None
    return folder
