"""The interface to one place that publishes builds of a library."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from pathlib import Path


class Unlisted(Exception):
    """A package's versions can't be had. The message says who was asked, and what went wrong."""


@dataclass(frozen=True)
class Package(ABC):
    """Versions are the library's own, and are only those that convfuzz can load."""

    name: str
    major: str
    """The library's major version that convfuzz can load."""

    @abstractmethod
    def at_hand(self, main_file: str) -> dict[str, Path]:
        """The folders of the versions that are installed beside convfuzz or cached. It needs no network."""

    @abstractmethod
    def listed(self) -> list[str]:
        """The versions that can be fetched. Raises Unlisted."""

    @abstractmethod
    def fetch(self, version: str) -> Path:
        """Adds a listed version to the cache, and returns its folder. Raises UserError."""
