"""The Parquet files of a corpus: writing one, and reading a table while others write and compact it."""

import binascii
import hashlib
import re
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from convfuzz.corpus.folder import Entry, Folder, cause
from convfuzz.corpus.tables import FORMAT, Table
from convfuzz.errors import UserError
from convfuzz.records.stamps import now

Keys = NDArray[np.uint64]
_Result = TypeVar("_Result")

_FORMAT_KEY = b"convfuzz.format"
_HASHED_NAME = re.compile(r".*/\d{8}T\d{6}-[0-9a-f]{8}-(?P<hash>[0-9a-f]{16})\.parquet")
# Rows are read this many at a time, which bounds memory however large a file is.
BATCH_ROWS = 16384
# What a damaged file can raise, in Arrow or once its values are decoded.
DAMAGE = (
    OSError,
    ValueError,
    TypeError,
    LookupError,
    OverflowError,
    AttributeError,
    UserError,
    pa.ArrowException,
)


class NewerFormat(UserError):
    def __init__(self, what: str, version: int) -> None:
        super().__init__(
            f"{what} is in corpus format {version}, but this convfuzz knows only format {FORMAT}. "
            "Upgrade convfuzz, or name another corpus with --corpus."
        )


class Files:
    def __init__(self, folder: Folder) -> None:
        self.folder = folder
        self.damaged: dict[str, str] = {}
        self.spare_keys: dict[str, list[Keys]] = {}
        """The keys of files that were just read for another purpose, until `sorted_keys` takes them."""

    def of(self, table: Table) -> list[Entry]:
        entries = self.folder.entries(table.name)
        return [entry for entry in entries if entry.name.endswith(".parquet") and "/." not in entry.name]

    def write(self, table: Table, groups: Iterable[Any]) -> None:
        """Publishes Arrow tables as the row groups of one new file, unless they hold no row."""
        sink, count = pa.BufferOutputStream(), 0
        schema = table.schema.with_metadata({_FORMAT_KEY: str(FORMAT)})
        with pq.ParquetWriter(sink, schema, compression="zstd", write_page_checksum=True) as writer:
            for group in groups:
                writer.write_table(group)
                count += group.num_rows
        if count:
            data = sink.getvalue().to_pybytes()
            # The random part keeps a compaction's output from taking the name of an input that it deletes.
            name = f"{now():%Y%m%dT%H%M%S}-{secrets.token_hex(4)}-{_hash(data)}.parquet"
            self.folder.publish(f"{table.name}/{name}", data)

    def scan(
        self, table: Table, read: Callable[[Any, str], _Result], *, whole: bool = False
    ) -> Iterator[_Result]:
        """`read(file, name)` of each sound file. Every row stored before the call is met, some maybe twice.

        A compaction publishes its output and then deletes its inputs, and a listing that overlaps it can
        miss both. So the folder is listed again, until nothing has vanished since the listing before.
        """
        met: set[str] = set()
        before: set[str] | None = None
        while True:
            names = {entry.name for entry in self.of(table)}
            settled = before is not None and before <= names
            for name in sorted(names - met):
                met.add(name)
                try:
                    yield from self.attempt(table, name, read, whole=whole)
                except FileNotFoundError:
                    settled = False
            if settled:
                return
            before = names

    def attempt(
        self, table: Table, name: str, read: Callable[[Any, str], _Result], *, whole: bool = False
    ) -> list[_Result]:
        """`read` of one file, or nothing if it is damaged. With `whole`, every byte of it is checked."""
        try:
            with self._verified(name) if whole else self.folder.open(name) as source:
                return [read(self.parquet(table, name, source), name)]
        except (FileNotFoundError, NewerFormat):
            raise
        except DAMAGE as error:
            self.damaged[name] = cause(error)
            return []

    def _verified(self, name: str) -> Any:
        data = self.folder.read(name)
        if (match := _HASHED_NAME.fullmatch(name)) and match["hash"] != _hash(data):
            raise ValueError("its contents don't match the hash in its name")
        return pa.BufferReader(data)

    def parquet(self, table: Table, name: str, source: Any) -> Any:
        file = pq.ParquetFile(source, page_checksum_verification=True, pre_buffer=False)
        version = (file.metadata.metadata or {}).get(_FORMAT_KEY, b"")
        if not version.isdigit():
            raise ValueError("it states no corpus format, so convfuzz didn't write it")
        if int(version) > FORMAT:
            self._verified(name)  # One flipped bit in the version mustn't close the whole corpus.
            raise NewerFormat(f"{name} of {self.folder.location}", int(version))
        if table.key not in file.schema_arrow.names:
            raise ValueError(f"it has no column {table.key}")
        return file


def batches(file: Any, columns: Sequence[str] | None = None) -> Iterator[Any]:
    yield from file.iter_batches(BATCH_ROWS, columns=columns, use_threads=False)


def keys_of(column: Any) -> Keys:
    """A column of 16 hex digits as numbers, without a Python object for each row."""
    if column.type != pa.string() or column.null_count:
        raise ValueError("a key is missing")
    if not len(column):
        return np.empty(0, np.uint64)
    _, offsets, digits = column.buffers()
    ends = np.frombuffer(offsets, np.int32)[column.offset : column.offset + len(column) + 1]
    if (np.diff(ends) != 16).any():
        raise ValueError("a key isn't 16 hex digits")
    return np.frombuffer(binascii.unhexlify(memoryview(digits)[ends[0] : ends[-1]]), ">u8").astype(np.uint64)


def file_keys(table: Table, file: Any) -> Keys:
    return joined(keys_of(batch[table.key]) for batch in batches(file, [table.key]))


def sorted_keys(files: Files, *tables: Table) -> Keys:
    """The keys of all rows in `tables`, repeats included."""

    def of(table: Table) -> Iterator[Keys]:
        def read(file: Any, name: str) -> Keys:
            spare = files.spare_keys.pop(name, None)
            return file_keys(table, file) if spare is None else joined(spare)

        return files.scan(table, read)

    keys = joined(part for table in tables for part in of(table))
    keys.sort()
    return keys


def joined(parts: Iterable[Keys]) -> Keys:
    return np.concatenate([np.empty(0, np.uint64), *parts])


def among(keys: Keys, ordered: Keys) -> NDArray[np.bool_]:
    """Which of `keys` are in the sorted array `ordered`."""
    if not len(ordered):
        return np.zeros(len(keys), bool)
    found: NDArray[np.bool_] = ordered[np.searchsorted(ordered, keys).clip(max=len(ordered) - 1)] == keys
    return found


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]
