"""The commands that `show` and `list` print for a fault of another build than the installed one."""

import os
import shlex
import sys

import pytest
from driving import convfuzz

from convfuzz.records.environment import Environment
from convfuzz.views.next_steps import build_options

NEW = os.environ.get("CONVFUZZ_TEST_ONEDNN")


@pytest.mark.parametrize(
    ("target", "versions", "file", "option"),
    [
        ("onednn", {"version": "3.13.4"}, "/gone/libdnnl.so.3.13", " --library onednn==3.13.4"),
        ("cudnn", {"version": "9.27.0", "build": "jit"}, "libcudnn.so.9", " --library cudnn-jit==9.27.0"),
        ("torch", {"version": "2.13.0"}, "/gone/libtorch_cpu.so", ""),
    ],
)
def test_a_build_that_this_machine_lacks_gets_its_published_name(target, versions, file, option):
    assert build_options(Environment(target, "a device", versions, (file,))) == f" --target {target}{option}"


def test_a_build_is_named_by_its_main_file_unless_it_is_the_installed_one(tmp_path, monkeypatch):
    (file := tmp_path / "it's here" / "libcudnn.so.9").parent.mkdir()
    file.touch()
    files = (str(file.with_name("libcudnn_cnn.so.9")), str(file))
    environment = Environment("cudnn", "a GPU", {"version": "9.14.0"}, files)
    assert shlex.split(build_options(environment)) == ["--target", "cudnn", "--library", str(file)]
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert build_options(environment) == " --target cudnn"


@pytest.mark.skipif(not NEW, reason="needs oneDNN 3.13 in CONVFUZZ_TEST_ONEDNN")
@pytest.mark.slow
def test_the_commands_that_show_prints_run_the_build_that_has_the_fault(tmp_path):
    line = "wgrad x=2x1x1 w=1x1x1 ygap=0,1,0"
    found = convfuzz("minimize", line, "--library", NEW, "--json", cwd=tmp_path).records[0]
    printed = convfuzz("show", found["id"], cwd=tmp_path).stdout.partition("Next:")[2].strip().splitlines()
    replay, mapping, export = (shlex.split(each, comments=True)[1:] for each in printed[:3])
    assert convfuzz(*replay, cwd=tmp_path).returncode == 1
    assert "Target: onednn 3.13" in convfuzz(*mapping, "--seconds", 1, cwd=tmp_path).stdout
    assert export[export.index("--library") + 1] == replay[replay.index("--library") + 1]
