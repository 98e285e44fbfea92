"""The time and the short hashes with which records are stamped."""

import hashlib
from datetime import UTC, datetime


def now() -> datetime:
    return datetime.now(UTC)


def short_hash(*parts: str) -> str:
    return hashlib.sha256("\n".join(parts).encode()).hexdigest()[:12]
