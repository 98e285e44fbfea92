"""Text files as people save them: any common encoding and line ending, read in constant memory."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO

import chardet

from convfuzz.errors import UserError

# Far above any line of a case file or a convolution log, and small enough to hold and search at once.
MAX_LINE_CHARACTERS = 2**20
_ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
_BUFFER_BYTES = 2**20
_ARCHIVES = {b"\x1f\x8b": "gzip", b"\xfd7zX": "xz", b"\x28\xb5\x2f\xfd": "zstd", b"PK\x03\x04": "zip"}


def read_lines(source: Path | BinaryIO, name: str | None = None) -> Iterator[tuple[int, str]]:
    """Each line with its number from 1, without its ending. `name` stands for `source` in errors."""
    name = name or (str(source) if isinstance(source, Path) else "the input")
    with _opened(source, name) as file:
        # peek returns what a pipe holds now, so that a line typed or piped in is seen at once.
        text = io.TextIOWrapper(file, _encoding(file.peek(), name), errors="replace")
        try:
            for number, line in enumerate(iter(partial(text.readline, MAX_LINE_CHARACTERS + 1), ""), 1):
                yield number, _checked(line.removesuffix("\n"), number, name)
        finally:
            if not file.closed:  # The garbage collector may have come to it first.
                text.detach()


def read_text(path: Path, limit_bytes: int) -> str:
    """The whole of a small file, with every line ending as a line feed."""
    with _opened(path, str(path)) as file:
        content = file.read(limit_bytes + 1)
    if len(content) > limit_bytes:
        raise UserError(f"{path} is larger than the limit of {limit_bytes:,} bytes. Is it the right file?")
    return "".join(f"{line}\n" for _, line in read_lines(io.BytesIO(content), str(path)))


@contextmanager
def _opened(source: Any, name: str) -> Iterator[Any]:
    try:
        if isinstance(source, Path):
            with source.open("rb", _BUFFER_BYTES) as file:
                yield file
        else:
            yield source if hasattr(source, "peek") else io.BufferedReader(source, _BUFFER_BYTES)
    except FileNotFoundError:
        raise UserError(f"Can't read {name}: no such file.") from None
    except IsADirectoryError:
        raise UserError(f"{name} is a folder. Name a file in it.") from None
    except OSError as error:
        raise UserError(f"Can't read {name}: {error.strerror or error}.") from None


def _encoding(head: bytes, name: str) -> str:
    for signature, archive in _ARCHIVES.items():
        if head.startswith(signature):
            raise UserError(f"{name} is compressed with {archive}. Unpack it first.")
    encoding = chardet.detect(head, include_encodings=_ENCODINGS)["encoding"]
    # chardet has no name for a log full of colour codes, and an ASCII start may go on in UTF-8.
    return "utf-8" if encoding in (None, "ascii") else encoding


def _checked(line: str, number: int, name: str) -> str:
    if "\0" in line:
        raise UserError(f"{name} is not a text file: line {number} holds a zero byte.")
    if len(line) > MAX_LINE_CHARACTERS:
        raise UserError(
            f"{name}, line {number} is longer than the limit of {MAX_LINE_CHARACTERS:,} characters. "
            "Is it the right file?"
        )
    # Files joined with cat have a byte order mark at the start of each part.
    return line.removeprefix("\ufeff")
