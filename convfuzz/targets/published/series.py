"""Chooses among the versions of a library's packages."""

from collections.abc import Iterable, Sequence
from pathlib import Path

from packaging.specifiers import Specifier
from packaging.version import Version

from convfuzz.errors import UserError
from convfuzz.targets.published.cache import require_whole
from convfuzz.targets.published.fetcher import tell
from convfuzz.targets.published.package import Package, Unlisted


class Series:
    """What one NAME in `--library NAME==VERSION` stands for. Earlier packages are preferred."""

    def __init__(self, name: str, packages: Sequence[Package], main_file: str) -> None:
        self._name, self._packages = name, packages
        self._at_hand: dict[str, Path] = {}
        for package in reversed(packages):
            self._at_hand |= package.at_hand(main_file)

    def versions(self) -> list[str]:
        """Those that are published or at hand, oldest first."""
        found, problems = set(self._at_hand), []
        for package in self._packages:
            try:
                found.update(package.listed())
            except Unlisted as problem:
                problems.append(str(problem))
        if problems and not found:
            raise UserError(" ".join(problems))
        for words in problems:
            tell(f"{words} Of its versions, only those that are installed or cached count.")
        return sorted(found, key=Version)

    def fetch(self, wanted: str) -> tuple[str, Path]:
        """The newest version that starts as `wanted` does, and its folder. One at hand needs no network."""
        if version := _newest(self._at_hand, wanted):
            require_whole(self._at_hand[version])
            return version, self._at_hand[version]
        found, problems = set(self._at_hand), []
        for package in self._packages:
            try:
                listed = package.listed()
            except Unlisted as problem:
                problems.append(str(problem))
                continue
            if version := _newest(listed, wanted):
                return version, package.fetch(version)
            found.update(listed)
        others = ", ".join(sorted(found, key=Version)) or "none that fits"
        if not problems:
            raise UserError(f"{self._name} has no version {wanted}. It has {others}.")
        instead = f"Or use {others}." if found else ""
        raise UserError(
            f"{self._name} {wanted} is neither installed nor cached. {' '.join(problems)} "
            f"Without a network, give a build's folder. {instead}".strip()
        )


def _newest(among: Iterable[str], wanted: str) -> str | None:
    return max(Specifier(f"=={wanted}.*").filter(among), key=Version, default=None)
