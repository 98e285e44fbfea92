import gc
import io
import re
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from convfuzz.errors import UserError
from convfuzz.importers import read
from convfuzz.importers.messages import MAX_MESSAGES
from convfuzz.importers.read import read_cases

LINE = "dgrad x=1x1x2x1 w=1x1x1x3 pad=0,17 dtype=f16 beta=-3 plan=algo1/tensor-op"
OUTPUTS = sorted(path for path in (Path(__file__).parent / "output").iterdir() if path.suffix != ".md")


@pytest.mark.parametrize(
    "text",
    [
        LINE,
        f'  {LINE}  # it\'s "wrong" | see below',
        f"$ convfuzz check '{LINE}' --target onednn",
        f"root@gpu:/srv# convfuzz check --json {LINE} --target cudnn > out.txt",
        f'PS C:\\> python -m convfuzz minimize "{LINE}"',
        f"convfuzz check ‘{LINE}’",
        f">>> Case.parse('{LINE}')",
        f"2026-01-02 03:04:05,678 INFO [worker #3] \x1b[31m{LINE}\x1b[0m",
        f'{{"case": "{LINE}", "verdict": "wrong"}}',
        f"- `{LINE}`",
        f"```text\n{LINE}\n```",
        f"$ convfuzz check '{LINE}'\n1 of 3 plans failed\nfwd time=3ms",
        LINE.replace(" pad", " \\\n>   pad"),
        "DGRAD X=1×1×2×1\xa0W=1×1×1×3 Pad=0,17 dtype=Half beta=−3 plan=ALGO1/tensor-op",
    ],
)
def test_a_case_is_found_however_it_is_pasted(text, lines, warnings):
    assert lines(text) == [LINE]
    assert not warnings


def test_a_case_file_keeps_its_order_and_its_repeats(lines, tmp_path):
    path = tmp_path / "my cases"
    path.write_bytes(f"# Title\r\n\r\n{LINE}\r\nfwd x=1x1x3 w=1x1x2\r\n{LINE}".encode("utf-16"))
    assert lines(path) == [LINE, "fwd x=1x1x3 w=1x1x2", LINE]


def test_a_dash_is_standard_input(lines, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(LINE.encode())))
    assert lines("-") == [LINE]


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        ("fwd x=1x1x3 w=1x1x2 strid=2", "Did you mean stride?"),
        ("dgard x=1x1x3 w=1x1x2", "Did you mean dgrad?"),
        ("fwd x=1x1x3", "no w="),
        ("fwd 1x1x3 1x1x2", "has no value"),
        ("dtype=f16 fwd x=1x1x3 w=1x1x2", "starts with its pass"),
        ("fwd x=1x1x3 w=1x1x2 dtype='f16'", "dtype can't be"),
        ("hello", "starts with its pass"),
    ],
)
def test_a_bad_line_in_a_case_file_is_an_error_with_file_and_line(bad, cause, lines, tmp_path):
    path = tmp_path / "cases.txt"
    path.write_text(f"{LINE}\n\n{bad}\n{LINE}\n")
    with pytest.raises(UserError, match=rf"cases\.txt, line 3: .*{re.escape(cause)}"):
        lines(path)


@pytest.mark.parametrize(
    "path", ["cases.txt", "cases", "logs/mb2ic16ih7oc16kh5", "my cases.txt", "/a b/c", "a" * 300]
)
def test_a_missing_file_is_no_parse_error(path, lines):
    with pytest.raises(UserError, match="no such file"):
        lines(path)


@pytest.mark.parametrize("content", ["", "# only a comment\n", "epoch 1\nepoch 2\n"])
def test_an_input_without_a_case_is_an_error(content, lines, tmp_path):
    path = tmp_path / "train.log"
    path.write_text(content)
    with pytest.raises(UserError, match=r"no convolution in .*train\.log"):
        lines(path)


@pytest.mark.parametrize(
    "text", ["./conv_example --n=2 --h=9 --w=11 --c=8 --k=16 --r=3 --s=3 --pad_h=1", "the loss went to NaN"]
)
def test_one_line_in_an_unknown_format_gets_the_list_of_formats(text, lines):
    with pytest.raises(UserError, match=r"These are understood: a case line .* XLA's HLO"):
        lines(text)


def test_one_line_that_was_meant_as_a_case_gets_its_own_error(lines):
    with pytest.raises(UserError, match="Did you mean fwd"):
        lines("forward x=1x1x3")


@pytest.mark.parametrize("program", ["MIOpenDriver:", '"C:\\Program Files\\MIOpenDriver.exe"'])
def test_a_command_is_read_as_its_program_echoes_it_or_a_shell_quotes_it(program, lines):
    flags = "-n 3 -c 5 -H 12 -W 10 -k 7 -y 3 -x 3 -p 1 -q 1 -F 1"
    assert lines(f"{program} conv {flags}") == ["fwd x=3x5x12x10 w=7x5x3x3 pad=1"]


def test_formats_mix_in_one_input_and_a_case_comes_once(lines):
    text = "ic1iw4oc1kw2\nstep 7\nMIOpenDriver conv -F 1\nic1iw4oc1ow3kw2pw0\nMIOpenDriver conv -F 1 -t 1"
    assert lines(text) == ["fwd x=2x1x4 w=1x1x2", "fwd x=100x3x32x32 w=32x3x3x3"]


def test_many_skipped_records_are_counted_not_listed(lines, warnings):
    text = "ic1iw4oc1kw2\n" + "".join(f"MIOpenDriver conv --pad_val {n}\n" for n in range(1, 101))
    assert len(lines(text)) == 1
    assert len(warnings) == MAX_MESSAGES + 1
    assert warnings[-1] == "Skipped 80 more, 100 in all."


def test_warnings_go_to_standard_error_by_default(capsys):
    assert len(list(read_cases("MIOpenDriver convfp8\nic1iw4oc1kw2"))) == 1
    assert capsys.readouterr().err.startswith("Line 1: Skipped.")


def test_memory_stays_flat_however_many_distinct_cases_a_log_has(tmp_path, monkeypatch):
    monkeypatch.setattr(read, "MAX_REMEMBERED", 50)
    path = tmp_path / "long.log"
    path.write_text("".join(f"ic1iw{n + 2}oc1kw2\n{'.' * 2000}\n" for n in range(1000)))
    blocks = []
    for count, _ in enumerate(read_cases(str(path)), 1):
        if count in (200, 1000):
            gc.collect()
            blocks.append(sys.getallocatedblocks())
    # Keeping anything of each case would take 800 blocks.
    assert blocks[1] - blocks[0] < 200


@pytest.mark.parametrize("path", OUTPUTS, ids=lambda path: path.name)
@settings(max_examples=40)
@given(data=st.data())
def test_damaged_output_gives_cases_or_a_message_and_never_a_traceback(path, data):
    parts = re.findall(r"\w+|\W", path.read_text())
    chooser = data.draw(st.randoms(use_true_random=True))
    for _ in range(len(parts) // 150 + 1):
        parts[chooser.randrange(len(parts))] = chooser.choice(
            ["", "0", "-1", "9" * 30, "x", ",", "\n", "]", "{"]
        )
    try:
        assert list(read_cases("".join(parts), lambda _: None))
    except UserError as error:
        assert str(error)
