"""The place where a corpus lies, on a disk or in an object store. Files appear there whole or not at all."""

import contextlib
import os
import re
import secrets
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

import pyarrow as pa
from pyarrow import fs

from convfuzz.errors import UserError, suggest

TEMPORARY = re.compile(r"\.[0-9a-f]{16}\.tmp")
_URI = re.compile(r"[A-Za-z][A-Za-z0-9+]*://")
_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*:\S*@")
_S3_OPTIONS = ("region", "scheme", "endpoint_override", "allow_bucket_creation", "tls_ca_file_path")
# Seconds of silence, for each of the SDK's three attempts. A server that is down from the start is
# reported in about ten seconds, but a campaign under way rides out a stall.
_S3_AT_FIRST = 3.0
_S3_LATER = 30.0


class CorpusWriteError(UserError):
    """A write failed, and left nothing that a reader would see."""


class Entry(NamedTuple):
    name: str
    """Relative to the corpus, such as hits/NAME.parquet."""
    size: int
    modified: float


class Folder:
    def __init__(self, location: str) -> None:
        self.location = _without_credentials(location)
        self._fs, self._root = _filesystem(location, _S3_LATER)
        self._impatient, _ = _filesystem(location, _S3_AT_FIRST)
        self._local = isinstance(self._fs, fs.LocalFileSystem)
        self._made: set[str] = set()

    def exists(self) -> bool:
        try:
            kind = self._impatient.get_file_info(self._root).type
        except (OSError, pa.ArrowException) as error:
            raise self._unreadable(error) from None
        if kind == fs.FileType.File:
            raise UserError(f"{self.location} is a file, but a corpus is a folder. Name one with --corpus.")
        return bool(kind == fs.FileType.Directory)

    def entries(self, folder: str = "") -> list[Entry]:
        """What lies directly in `folder`, by name."""
        selector = fs.FileSelector(f"{self._root}/{folder}".rstrip("/") or "/", allow_not_found=True)
        try:
            infos = self._fs.get_file_info(selector)
        except FileNotFoundError:
            # Arrow overrides allow_not_found if a writer makes the folder just after the listing failed.
            return []
        except (OSError, pa.ArrowException) as error:
            raise self._unreadable(error) from None
        return sorted(
            Entry(f"{folder}/{info.base_name}".lstrip("/"), info.size or 0, (info.mtime_ns or 0) / 1e9)
            for info in infos
        )

    def open(self, name: str) -> Any:
        """A pyarrow file. Raises FileNotFoundError if it is gone."""
        if self._local:
            return self._fs.open_input_file(f"{self._root}/{name}")
        # One request for the whole file: it can't vanish halfway, and small reads cost a round trip each.
        return pa.BufferReader(self.read(name))

    def read(self, name: str) -> bytes:
        path = f"{self._root}/{name}"
        try:
            with self._fs.open_input_file(path) as file:
                return bytes(file.read())
        except OSError:
            if not self._local and self._fs.get_file_info(path).type == fs.FileType.NotFound:
                raise FileNotFoundError(path) from None
            raise

    def publish(self, name: str, data: bytes) -> None:
        """Writes under a hidden name, then renames. An object store's copy is just as atomic."""
        final = f"{self._root}/{name}"
        parent = final.rpartition("/")[0]
        temporary = f"{parent}/.{secrets.token_hex(8)}.tmp"
        try:
            if self._local:
                _publish_on_disk(Path(temporary), Path(final), data)
                return
            if parent not in self._made:
                self._fs.create_dir(parent)
                self._made.add(parent)
            with self._fs.open_output_stream(temporary, compression=None) as file:
                file.write(data)
            self._fs.move(temporary, final)
        except (OSError, pa.ArrowException) as error:
            with contextlib.suppress(OSError, pa.ArrowException):
                self._fs.delete_file(temporary)
            raise self._unwritable(error) from None

    def delete(self, name: str) -> None:
        """A file that someone else deleted first is no error."""
        try:
            self._fs.delete_file(f"{self._root}/{name}")
        except FileNotFoundError:
            pass
        except (OSError, pa.ArrowException) as error:
            raise self._unwritable(error) from None

    def _unreadable(self, error: Exception) -> UserError:
        return UserError(f"Can't reach the corpus {self.location}: {cause(error)}.")

    def _unwritable(self, error: Exception) -> CorpusWriteError:
        return CorpusWriteError(
            f"Can't write to the corpus {self.location}: {cause(error)}. "
            "What it held is safe. Mend that, or name another with --corpus."
        )


def cause(error: Exception) -> str:
    """The first line of an error's own words."""
    words = os.strerror(error.errno) if isinstance(error, OSError) and error.errno else str(error)
    return _without_credentials(words.strip().partition("\n")[0]).rstrip(". ") or type(error).__name__


def _without_credentials(text: str) -> str:
    return _CREDENTIALS.sub("", text)


def _publish_on_disk(temporary: Path, final: Path, data: bytes) -> None:
    # Compaction deletes its inputs next, so the file and its name must both outlast a power cut.
    final.parent.mkdir(parents=True, exist_ok=True)
    with temporary.open("xb") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
    temporary.replace(final)
    descriptor = os.open(final.parent, os.O_RDONLY)
    with contextlib.suppress(OSError):  # Some network filesystems can't sync a folder.
        os.fsync(descriptor)
    os.close(descriptor)


def _filesystem(location: str, timeout: float) -> tuple[Any, str]:
    if not location.strip():
        raise UserError("--corpus is empty. Name a folder or a URI.")
    try:
        if not _URI.match(location):
            path = str(Path(location).expanduser().absolute())
            path.encode()  # Arrow takes only paths that are UTF-8.
            return fs.LocalFileSystem(), path
        if location.lower().startswith("s3://"):
            return _s3(location, timeout)
        filesystem, path = fs.FileSystem.from_uri(location)
        return filesystem, path.rstrip("/")
    except (OSError, ValueError, ImportError, RuntimeError, pa.ArrowException) as error:
        raise UserError(
            f"Can't open the corpus {_without_credentials(location)}: {cause(error)}. "
            "Name a folder, or a URI such as s3://bucket/path."
        ) from None


def _s3(location: str, timeout: float) -> tuple[Any, str]:
    """Takes pyarrow's own S3 URIs, and adds the timeouts that those can't state."""
    # Left alone, the AWS SDK asks the cloud's metadata address for a region and for credentials.
    os.environ.setdefault("AWS_EC2_METADATA_DISABLED", "true")
    uri = urlsplit(location)
    user, _, bucket = uri.netloc.rpartition("@")
    if not bucket or ":" in bucket:
        raise ValueError("it names no bucket (a server goes in ?endpoint_override=HOST:PORT)")
    options: dict[str, Any] = dict(parse_qsl(uri.query))
    for key in options:
        if key not in _S3_OPTIONS:
            raise UserError(f"{key!r} is no option of an S3 URI. {suggest(key, _S3_OPTIONS)}")
    options["allow_bucket_creation"] = options.get("allow_bucket_creation", "").lower() in ("true", "1")
    if user:
        access, _, secret = user.partition(":")
        options.update(access_key=unquote(access), secret_key=unquote(secret))
    if endpoint := os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL"):
        options.setdefault("endpoint_override", endpoint)
    if region := os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION"):
        options.setdefault("region", region)
    if "region" not in options:
        # Only Amazon's own buckets need their region looked up, and only Amazon is asked.
        options["region"] = "us-east-1" if "endpoint_override" in options else fs.resolve_s3_region(bucket)
    filesystem = fs.S3FileSystem(connect_timeout=_S3_AT_FIRST, request_timeout=timeout, **options)
    return filesystem, f"{bucket}{unquote(uri.path)}".rstrip("/")
