"""Builds that a library's makers publish as wheels. The user's own pip fetches them into a cache."""

import os
import re
import subprocess
import sys
import tempfile
import time
import zipfile
import zlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

from packaging.specifiers import Specifier
from packaging.version import Version

from convfuzz.errors import UserError

_PROGRESS_SECONDS = 4.0
_DATA_FOLDER = re.compile(r"^[^/]+\.data/data/")


class Package(NamedTuple):
    """A series of wheels."""

    name: str
    """Its name in pip."""
    major: str
    """The library's major version that convfuzz can load."""
    wheel_major: str = ""
    """What stands for that in the wheels' versions, if they have numbers of their own."""

    def own_version(self, wheel_version: str) -> str | None:
        """The library's version in a wheel; None if convfuzz can't load it."""
        major, _, rest = wheel_version.partition(".")
        usable = major == (self.wheel_major or self.major) and re.fullmatch(r"\d+(\.\d+)*", rest)
        return f"{self.major}.{rest}" if usable else None

    def wheel_version(self, version: str) -> str:
        return f"{self.wheel_major or self.major}.{version.partition('.')[2]}"


def versions(package: Package) -> list[str]:
    """Those that pip finds and those in the cache, oldest first."""
    status, said = _pip("index", "versions", package.name, doing=f"Listing the versions of {package.name}")
    listed = re.search(r"^Available versions: (.*)", said, re.MULTILINE)
    cached = _cached(package)
    if status or not listed:
        if not cached:
            raise UserError(f"pip finds no {package.name}: {_complaint(said)}")
        _tell(f"pip finds no {package.name}, so only the versions in {cache_folder()} count.")
    found = filter(None, map(package.own_version, listed[1].split(", ") if listed else ()))
    return sorted({*found, *cached}, key=Version)


def fetch(package: Package, wanted: str) -> tuple[str, Path]:
    """The newest version that starts as `wanted` does, and its folder. One in the cache needs no pip."""

    def newest(among: list[str]) -> str | None:
        return max(Specifier(f"=={wanted}.*").filter(among), key=Version, default=None)

    version = newest(_cached(package)) or newest(published := versions(package))
    if version is None:
        raise UserError(
            f"{package.name} has no version {wanted}. It has {', '.join(published) or 'none that fits'}."
        )
    pinned = package.wheel_version(version)
    return version, _cached_build(f"{package.name}-{pinned}", partial(_download, f"{package.name}=={pinned}"))


def unpack(wheel: Path) -> Path:
    """The folder of a wheel on this machine. Another file of the same name gets another."""
    facts = wheel.stat()
    return _cached_build(f"{wheel.name}-{facts.st_size}-{facts.st_mtime_ns}", lambda _scratch: wheel)


def cache_folder() -> Path:
    return (
        Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache").expanduser().absolute() / "convfuzz" / "builds"
    )


def _cached(package: Package) -> list[str]:
    names = (each.name.removeprefix(f"{package.name}-") for each in cache_folder().glob(f"{package.name}-*"))
    return list(filter(None, map(package.own_version, names)))


def _cached_build(name: str, get_wheel: Callable[[str], Path]) -> Path:
    """The cache's folder of that name. It appears whole or not at all, also if two commands fetch at once."""
    folder = cache_folder() / name
    if folder.exists():
        return folder
    _tell(f"Adding {name} to {folder.parent}")
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".fetching-", dir=folder.parent) as scratch:
            _extract(get_wheel(scratch), build := Path(scratch, "build"))
            build.rename(folder)
    except OSError as error:
        if not folder.exists():
            raise UserError(
                f"Can't write {folder}: {error.strerror}. Set XDG_CACHE_HOME to a folder with room."
            ) from None
    return folder


def _download(requirement: str, scratch: str) -> Path:
    # Only a wheel, since preparing anything else would run its code.
    options = ("--no-deps", "--only-binary=:all:", "--dest", scratch)
    status, said = _pip("download", *options, requirement, doing=f"Fetching {requirement}", scratch=scratch)
    if status:
        raise UserError(f"pip can't fetch {requirement}: {_complaint(said)}")
    return next(Path(scratch).glob("*.whl"))


def _extract(wheel: Path, build: Path) -> None:
    """Unpacks it here, since `pip install --target` loses the files that a wheel has for lib/."""
    told = time.monotonic()
    try:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                member.filename = _DATA_FOLDER.sub("", member.filename) or "./"
                archive.extract(member, build)
                if time.monotonic() - told > _PROGRESS_SECONDS:
                    told = time.monotonic()
                    _tell(f"Unpacking {wheel.name}: {_size(str(build)) / 1e6:,.0f} MB written")
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{wheel} is no whole wheel: {error}.") from None


def _pip(*arguments: str, doing: str, scratch: str = "") -> tuple[int, str]:
    """pip's exit status and output. It works in `scratch`, whose size shows its progress."""
    # Without -P, a pip.py in the user's folder would run instead.
    command = [sys.executable, "-P", "-m", "pip", *arguments, "--disable-pip-version-check", "--no-input"]
    started = time.monotonic()
    with subprocess.Popen(
        command,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
        env=os.environ | ({"TMPDIR": scratch} if scratch else {}),
    ) as process:
        try:
            while True:
                try:
                    said = process.communicate(timeout=_PROGRESS_SECONDS)[0]
                    return process.returncode, said
                except subprocess.TimeoutExpired:
                    written = f", {_size(scratch) / 1e6:,.0f} MB written" if scratch else ""
                    _tell(f"{doing}: {time.monotonic() - started:.0f} s{written}")
        finally:
            process.kill()


def _size(folder: str) -> int:
    try:
        return sum(file.lstat().st_size for file in Path(folder).rglob("*"))
    except OSError:  # pip is moving its files.
        return 0


def _complaint(said: str) -> str:
    """pip's errors, after the last failed connection if there was one."""
    lines = said.strip().splitlines() or ["it says nothing"]
    retries = [line for line in lines if "Retrying" in line][-1:]
    errors = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR")]
    return " ".join(retries + errors or lines[-1:])[:600]


def _tell(words: str) -> None:
    print(words, file=sys.stderr, flush=True)
