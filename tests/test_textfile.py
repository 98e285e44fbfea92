import codecs
import gzip
import io
import itertools

import pytest

from convfuzz.errors import UserError
from convfuzz.textfile import MAX_LINE_CHARACTERS, read_lines, read_text

LINES = ["fwd x=1×3×8×8 w=4x3x3x3", "", "# größer", "last"]
ENCODINGS = [
    (b"", "utf-8"),
    (b"", "cp1252"),
    (codecs.BOM_UTF8, "utf-8"),
    (b"", "utf-16-le"),
    (b"", "utf-16-be"),
    (codecs.BOM_UTF16_LE, "utf-16-le"),
    (codecs.BOM_UTF16_BE, "utf-16-be"),
    (codecs.BOM_UTF32_LE, "utf-32-le"),
]


class Pipe(io.RawIOBase):
    """Gives one chunk for each read, and counts them."""

    def __init__(self, chunks):
        self.chunks, self.reads = iter(chunks), 0

    def readable(self):
        return True

    def readinto(self, buffer):
        self.reads += 1
        chunk = next(self.chunks, b"")
        buffer[: len(chunk)] = chunk
        return len(chunk)


@pytest.mark.parametrize("ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("mark", "encoding"), ENCODINGS)
def test_every_encoding_and_ending_gives_the_same_lines(mark, encoding, ending):
    content = mark + ending.join(LINES).encode(encoding)
    expected = list(enumerate(LINES, 1))
    assert list(read_lines(io.BytesIO(content))) == expected
    assert list(read_lines(io.BytesIO(content + ending.encode(encoding)))) == expected


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16", "utf-16-be"])
def test_one_line_of_numbers_and_signs_is_read(encoding):
    line = "fwd x=1×1×3 w=1×1×1"
    assert list(read_lines(io.BytesIO(line.encode(encoding)))) == [(1, line)]


@pytest.mark.parametrize("shift", range(3))
def test_a_character_may_lie_across_the_end_of_the_first_read(shift):
    text = "#" * shift + "fwd x=1×3×8 beta=−1\n" * 200 + "#" + "−" * 200
    content = text.encode()
    cut = len(content) // 4 * 4 - 8
    assert [line for _, line in read_lines(Pipe([content[:cut], content[cut:]]))] == text.split("\n")


def test_joined_files_lose_each_byte_order_mark():
    content = "a\n".encode("utf-8-sig") + "b\n".encode("utf-8-sig")
    assert list(read_lines(io.BytesIO(content))) == [(1, "a"), (2, "b")]


def test_a_line_arrives_before_the_input_ends():
    pipe = Pipe(itertools.repeat(b"again\n"))
    assert next(read_lines(pipe)) == (1, "again")
    assert pipe.reads == 1


def test_a_reader_that_outlives_its_file_ends_quietly():
    file = io.BufferedReader(io.BytesIO(b"a b\nc d\n"))
    lines = read_lines(file)
    assert next(lines) == (1, "a b")
    file.close()
    lines.close()


def test_an_endless_line_is_refused_at_the_limit():
    pipe = Pipe(itertools.chain([b"first\n"], itertools.repeat(b"x" * 2**12)))
    with pytest.raises(UserError, match=r"big\.log, line 2 is longer than the limit of 1,048,576"):
        list(read_lines(pipe, "big.log"))
    assert pipe.reads <= MAX_LINE_CHARACTERS // 2**12 + 4


def test_a_line_at_the_limit_is_read():
    assert len(next(read_lines(io.BytesIO(b"x" * MAX_LINE_CHARACTERS)))[1]) == MAX_LINE_CHARACTERS


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"\x7fELF\x02\x01\x01" + bytes(90), "not a text file"),
        (gzip.compress(b"text", mtime=0), "compressed with gzip"),
    ],
)
def test_a_binary_file_is_named_as_one(content, cause):
    with pytest.raises(UserError, match=cause):
        list(read_lines(io.BytesIO(content)))


@pytest.mark.parametrize("read", [lambda path: list(read_lines(path)), lambda path: read_text(path, 100)])
def test_a_missing_file_and_a_folder_are_named(read, tmp_path):
    with pytest.raises(UserError, match="absent: no such file"):
        read(tmp_path / "absent")
    with pytest.raises(UserError, match="is a folder"):
        read(tmp_path)


def test_a_config_is_read_up_to_its_limit(tmp_path):
    path = tmp_path / "config.toml"
    path.write_bytes("a = 1\r\nb = 2".encode("utf-16"))
    size = path.stat().st_size
    assert read_text(path, size) == "a = 1\nb = 2\n"
    with pytest.raises(UserError, match=f"larger than the limit of {size - 1} bytes"):
        read_text(path, size - 1)


@pytest.mark.parametrize(
    "remark",
    [b"stray \xff byte", "畳み込みの試験".encode("shift_jis"), "свёртка".encode("cp1251"), b"\x1b[0m"],
)
def test_a_remark_in_another_encoding_leaves_the_other_lines_whole(remark):
    content = b"# " + remark + b"\n--conv mb2ic8ih9oc4oh7kh3ph0\n"
    for padded in (content, content + b"\n"):  # An even length is what UTF-16 would have.
        assert list(read_lines(io.BytesIO(padded)))[1] == (2, "--conv mb2ic8ih9oc4oh7kh3ph0")


def test_a_long_plain_start_may_go_on_in_utf_8():
    assert list(read_lines(Pipe([b"a\n" * 2000, "1×3".encode()])))[-1] == (2001, "1×3")
