"""Builds that a library's makers publish as wheels. pip fetches them, with the user's settings for it."""

import importlib.metadata
import re
import time
import zipfile
import zlib
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from convfuzz.errors import UserError
from convfuzz.targets.published import fetcher
from convfuzz.targets.published.cache import cached, cached_build
from convfuzz.targets.published.package import Package, Unlisted

_DATA_FOLDER = re.compile(r"^[^/]+\.data/data/")


@dataclass(frozen=True)
class Wheels(Package):
    wheel_major: str = ""
    """What stands for the library's major version in the wheels' versions, if they have their own."""

    def at_hand(self, main_file: str) -> dict[str, Path]:
        folders = self._installed(main_file) | cached(f"{self.name}-")
        return {version: folder for each, folder in folders.items() if (version := self._own_version(each))}

    def listed(self) -> list[str]:
        status, said = _pip("index", "versions", self.name, doing=f"Listing the versions of {self.name}")
        listed = re.search(r"^Available versions: (.*)", said, re.MULTILINE)
        if status or not listed:
            raise Unlisted(f"pip finds no {self.name}: {_complaint(said)}")
        return list(filter(None, map(self._own_version, listed[1].split(", "))))

    def fetch(self, version: str) -> Path:
        pinned = f"{self.wheel_major or self.major}.{version.partition('.')[2]}"
        return cached_build(f"{self.name}-{pinned}", partial(_download, f"{self.name}=={pinned}"))

    def _own_version(self, wheel_version: str) -> str | None:
        """The library's version in a wheel; None if convfuzz can't load it."""
        major, _, rest = wheel_version.partition(".")
        usable = major == (self.wheel_major or self.major) and re.fullmatch(r"\d+(\.\d+)*", rest)
        return f"{self.major}.{rest}" if usable else None

    def _installed(self, main_file: str) -> dict[str, Path]:
        """The folder of the main file, by the wheel's version."""
        for wheel in importlib.metadata.distributions(name=self.name):
            for file in wheel.files or ():
                if file.name.startswith(f"{main_file}.so") and (path := Path(file.locate())).exists():
                    return {wheel.version: path.parent.resolve()}
        return {}


def unpack(wheel: Path) -> Path:
    """The folder of a wheel on this machine. Another file of the same name gets another."""
    facts = wheel.stat()
    return cached_build(f"{wheel.name}-{facts.st_size}-{facts.st_mtime_ns}", partial(_extract, wheel))


def _download(requirement: str, build: Path) -> None:
    scratch = build.parent
    # Only a wheel, since preparing anything else would run its code.
    options = ("--no-deps", "--only-binary=:all:", "--dest", str(scratch))
    status, said = _pip("download", *options, requirement, doing=f"Fetching {requirement}", scratch=scratch)
    if status:
        raise UserError(f"pip can't fetch {requirement}: {_complaint(said)}")
    _extract(next(scratch.glob("*.whl")), build)


def _extract(wheel: Path, build: Path) -> None:
    """Unpacks it here, since `pip install --target` loses the files that a wheel has for lib/."""
    told = time.monotonic()
    try:
        with zipfile.ZipFile(wheel) as archive:
            for member in archive.infolist():
                member.filename = _DATA_FOLDER.sub("", member.filename) or "./"
                archive.extract(member, build)
                if time.monotonic() - told > fetcher.PROGRESS_SECONDS:
                    told = time.monotonic()
                    fetcher.tell(f"Unpacking {wheel.name}: {fetcher.written(build)}")
    except (zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise UserError(f"{wheel} is no whole wheel: {error}.") from None


def _pip(*arguments: str, doing: str, scratch: Path | None = None) -> tuple[int, str]:
    quiet = ("--disable-pip-version-check", "--no-input", "--no-color")
    return fetcher.run_python("-m", "pip", *arguments, *quiet, doing=doing, scratch=scratch)


def _complaint(said: str) -> str:
    """pip's errors, after the last failed connection if there was one."""
    lines = said.strip().splitlines() or ["it says nothing"]
    retries = [line for line in lines if "Retrying" in line][-1:]
    errors = [line.removeprefix("ERROR: ") for line in lines if line.startswith("ERROR")]
    return " ".join(retries + errors or lines[-1:])[:600].rstrip(".") + "."
