"""A function as a target: its version, and the cases that it gets."""

import hashlib
import shutil
import subprocess

import pytest

from convfuzz import assert_convolution, cases, declare
from convfuzz.case.features import BASIC, UNUSUAL
from convfuzz.runner.sandbox import Sandbox
from convfuzz.targets.example import convolve
from convfuzz.targets.function.target import FunctionTarget
from convfuzz.targets.registry import resolve

AT_IMPORT = (
    "import ctypes, os\nctypes.CDLL(os.path.join(os.path.dirname(__file__), '..', 'lib' + 'k.s' + 'o'))\n"
)
LATE = "import ctypes\ndef load(): return ctypes.CDLL('libk.so')\n"
FUNCTION = "def conv(case, x, w, y): pass\n"


def version(file):
    with Sandbox(resolve(f"{file}:conv")) as sandbox:
        return sandbox.environment.versions["version"]


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize(
    ("loading", "folder"), [(AT_IMPORT, "."), (LATE, "code/build")], ids=["import", "call"]
)
def test_a_rebuilt_library_is_a_new_version_and_a_moved_one_is_not(tmp_path, loading, folder):
    first, second = tmp_path / "first", tmp_path / "second"
    (first / "code/build").mkdir(parents=True)
    (first / "code/kernel.py").write_text(loading + FUNCTION)

    def build(value):
        command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", first / folder / "libk.so"]
        subprocess.run(command, input=f"int k = {value};".encode(), check=True)
        return version(first / "code/kernel.py")

    before = build(1)
    shutil.copytree(first, second)
    assert build(2) != before == version(second / "code/kernel.py")


def test_installed_packages_are_no_part_of_a_version_and_a_helper_module_is(tmp_path):
    file = tmp_path / "kernel.py"
    file.write_text("import ml_dtypes, sqlite3, convfuzz.targets.example\n" + FUNCTION)
    assert version(file) == hashlib.sha256(file.read_bytes()).hexdigest()[:8]
    file.write_text("import helper\n" + FUNCTION)
    seen = set()
    for text in ("a = 1", "a = 22"):
        (tmp_path / "helper.py").write_text(text)
        seen.add(version(file))
    assert len(seen) == 2


def test_a_function_that_a_package_wraps_has_the_version_of_the_users_file(tmp_path):
    file = tmp_path / "kernel.py"
    file.write_text(f"import functools\n{FUNCTION}conv = functools.partial(conv)\n")
    assert version(file) == hashlib.sha256(file.read_bytes()).hexdigest()[:8]


def test_a_strategy_in_place_of_a_case_is_told_how_to_draw():
    with pytest.raises(TypeError, match="@given"):
        assert_convolution(convolve, cases())


@pytest.mark.parametrize(
    ("line", "word"),
    [
        ("fwd dtype=u8", "u8"),
        ("fwd dtype=e4m3", "e4m3"),
        ("wgrad dtype=e5m2", "e5m2"),
        ("fwd dtype=i8 out=i32", "out"),
        ("dgrad fuse=bias", "dgrad-bias"),
        ("dgrad dtype=i8", "dgrad-int8"),
    ],
)
def test_a_function_gets_a_newer_kind_of_case_only_if_it_asks(line, word):
    def declared(takes):
        return declare(int8=True, takes=takes)(lambda case, x, w, y, bias=None: convolve(case, x, w, y, bias))

    case = f"{line} x=2x3x7 w=4x3x2"
    assert assert_convolution(declared(UNUSUAL - {word}), case) == "unsupported"
    assert assert_convolution(declared(word), case) == "pass"


def test_a_feature_that_a_target_does_not_list_never_reaches_it(monkeypatch):
    monkeypatch.setattr(FunctionTarget, "takes", lambda _: BASIC - {"dilation"})
    assert assert_convolution(lambda *_: pytest.fail(), "fwd x=1x1x5 w=1x1x2 dilation=2") == "unsupported"


def test_declare_names_the_choices_for_a_word_that_it_does_not_know():
    with pytest.raises(ValueError, match=r"'fp8'.*e4m3"):
        declare(takes="fp8")


@pytest.mark.parametrize(("op", "result"), [("fwd", "y"), ("dgrad", "x"), ("wgrad", "w")])
@pytest.mark.parametrize("beta", [0, 2])
def test_a_function_that_returns_its_result_is_told_to_write_it(op, result, beta):
    def returns(case, *tensors):
        copies = [each.copy() for each in tensors]
        convolve(case, *copies)
        return copies["xwy".index(result)]

    with pytest.raises(AssertionError, match=rf"ignored: write it with {result}\[\.\.\.\] = result"):
        assert_convolution(returns, f"{op} x=2x3x9 w=4x3x2 beta={beta}")


def test_a_function_may_return_anything_and_only_another_array_is_taken_for_a_result():
    assert (
        assert_convolution(lambda *given: (convolve(*given), given[3].copy())[1], "fwd x=1x2x3 w=2x2x1")
        == "pass"
    )
    for idle in (lambda case, x, w, y: y, lambda case, x, w, y: 0):
        with pytest.raises(AssertionError, match=r"6 of 6 elements were never written\.\n"):
            assert_convolution(idle, "fwd x=1x2x3 w=2x2x1")
