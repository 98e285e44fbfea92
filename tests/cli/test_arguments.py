"""Which of a command's arguments make up one text, and that none is dropped."""

import io
import sys

import pytest

from convfuzz.commands.inputs import read_arguments
from convfuzz.errors import UserError

LINE = "fwd x=2x2x5 w=2x2x2"
MIOPEN = "MIOpenDriver conv -n 3 -c 8 -H 9 -W 9 -k 8 -y 3 -x 3 -F 2"
BENCHDNN = "mb4ic16ih7oc16oh7kh5ph2"


@pytest.fixture
def batches(tmp_path, monkeypatch):
    """Reads arguments into their cases' batch sizes, which tell the inputs apart."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(b"fwd x=5x1x1 w=1x1x1")))
    (tmp_path / "a.txt").write_text("fwd x=1x1x1 w=1x1x1")
    (tmp_path / "shapes").write_text(BENCHDNN)
    (tmp_path / "benchdnn").write_text("a program")
    return lambda *arguments: [case.x[0] for case in read_arguments(arguments, lambda _: None)]


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["a.txt", MIOPEN], [1, 3]),
        (["a.txt", *MIOPEN.split()], [1, 3]),
        (["a.txt", BENCHDNN, LINE], [1, 4, 2]),
        ([MIOPEN, MIOPEN, "a.txt", LINE], [3, 3, 1, 2]),
        ([MIOPEN, BENCHDNN, LINE, "pad=1", BENCHDNN.replace("mb4", "mb7")], [3, 4, 2, 7]),
        (["Conv1d(3, 8, kernel_size=(3,)) torch.Size([6, 3, 8])", BENCHDNN], [6, 4]),
        ([BENCHDNN, BENCHDNN.replace("mb4", "mb7")], [4, 7]),
        (["a.txt", "-"], [1, 5]),
        ([*LINE.split(), "stride = 2", *LINE.split(), "a.txt"], [2, 2, 1]),
        ([LINE, "./benchdnn", "--conv", "--batch=shapes"], [2, 4]),
        (["a.txt", "--conv", BENCHDNN], [1, 4]),
        (["$", *f"./bin/{MIOPEN}".split()], [3]),
        (["Conv1d(3, 8, kernel_size=(3,))", "torch.Size([6, 3, 8])"], [6]),
    ],
)
def test_every_argument_is_read(batches, arguments, expected):
    assert batches(*arguments) == expected


@pytest.mark.parametrize(
    "arguments",
    [["b.txt", LINE], [LINE, "b.txt"], ["a.txt", "b.txt"], ["b.py", LINE], ["b.txt", *MIOPEN.split()]],
)
def test_a_missing_file_is_named_wherever_it_stands(batches, arguments):
    with pytest.raises(UserError, match=r"Can't read b\.(txt|py):"):
        batches(*arguments)
