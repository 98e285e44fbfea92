"""Builds that conda-forge publishes. They are fetched with the libraries that they need."""

import json
import os
import re
import sys
import tempfile
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from convfuzz.errors import UserError
from convfuzz.targets.published import fetcher
from convfuzz.targets.published.cache import cached, cached_build
from convfuzz.targets.published.package import Package, Unlisted

_CLIENT = Path(__file__).with_name("conda_client.py")


@dataclass(frozen=True)
class CondaPackage(Package):
    build: str
    """A pattern for the names of the builds to take, such as omp_*."""

    def at_hand(self, main_file: str) -> dict[str, Path]:
        folders = self._installed() | cached(f"conda-{self.name}-")
        return {version: folder for each, folder in folders.items() if (version := self._own_version(each))}

    def listed(self) -> list[str]:
        spec, doing = f"{self.name} {self.major}.* {self.build}", f"Listing the versions of {self.name}"
        with tempfile.TemporaryDirectory() as scratch:
            status, said = fetcher.run_python(str(_CLIENT), "list", _channel(), spec, scratch, doing=doing)
            if status:
                raise Unlisted(f"{_channel()} can't be asked for {self.name}: {_complaint(said)}")
            listed = json.loads(Path(scratch, "versions.json").read_text())
        return list(filter(None, map(self._own_version, listed)))

    def fetch(self, version: str) -> Path:
        return cached_build(f"conda-{self.name}-{version}", partial(self._install, version))

    def _install(self, version: str, build: Path) -> None:
        spec, what = f"{self.name} =={version} {self.build}", f"{self.name} {version} from {_channel()}"
        status, said = fetcher.run_python(
            str(_CLIENT),
            "install",
            _channel(),
            spec,
            str(build),
            doing=f"Fetching {what}",
            scratch=build.parent,
        )
        if status:
            raise UserError(f"Can't fetch {what}: {_complaint(said)}")

    def _own_version(self, conda_version: str) -> str | None:
        """3.12 becomes 3.12.0, as the library calls it: asking for 3.12 means its newest patch."""
        if not re.fullmatch(rf"{self.major}(\.\d+)+", conda_version):
            return None
        return f"{conda_version}.0" if conda_version.count(".") == 1 else conda_version

    def _installed(self) -> dict[str, Path]:
        """If convfuzz runs in a conda environment that has the package: its folder, by its version."""
        records = Path(sys.prefix, "conda-meta").glob(f"{self.name}-[0-9]*-{self.build}.json")
        return {record.name.split("-")[-2]: Path(sys.prefix) for record in records}


def _channel() -> str:
    return os.environ.get("CONVFUZZ_CONDA_CHANNEL") or "conda-forge"


def _complaint(said: str) -> str:
    return (" ".join(said.split()) or "py-rattler says nothing")[-600:].rstrip(".") + "."
