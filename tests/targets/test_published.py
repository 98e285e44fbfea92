"""Fetching builds with the real pip and py-rattler, from folders of small packages."""

import hashlib
import importlib.metadata
import io
import json
import os
import platform
import re
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from convfuzz.errors import UserError
from convfuzz.targets.published import fetcher
from convfuzz.targets.published.cache import cache_folder, cached, cached_build
from convfuzz.targets.published.wheels import unpack
from convfuzz.targets.registry import published_versions, resolve, resolve_baseline

VERSIONS = ["8.9.7.29", "9.1.0.70", "9.14.0.9", "9.14.0.64", "9.9.0.52"]


def write_wheel(folder, name, version, file):
    stem = f"{name.replace('-', '_')}-{version}"
    wheel = folder / f"{stem}-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr(file, version)
        about = f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\nRequires-Dist: nvidia-cublas\n"
        archive.writestr(f"{stem}.dist-info/METADATA", about)
        archive.writestr(f"{stem}.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\n")
        archive.writestr(f"{stem}.dist-info/RECORD", "")
    return wheel


@pytest.fixture
def wheels(tmp_path, monkeypatch):
    folder = tmp_path / "wheels"
    folder.mkdir()
    for version in VERSIONS:
        write_wheel(folder, "nvidia-cudnn-cu12", version, "nvidia/cudnn/lib/libcudnn.so.9")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "a cache"))
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    monkeypatch.setenv("PIP_FIND_LINKS", str(folder))
    monkeypatch.setenv("CONVFUZZ_CONDA_CHANNEL", str(tmp_path / "channel"))
    monkeypatch.setattr(importlib.metadata, "distributions", lambda **_: [])
    monkeypatch.setattr(sys, "prefix", str(tmp_path / "prefix"))
    return folder


def write_conda_package(folder, name, version, build, file, depends=()):
    index = {"name": name, "version": version, "build": build, "build_number": 0, "depends": list(depends)}
    index["subdir"] = folder.name
    contents = {file: f"{version} {build}", f"bin/.{name}-post-link.sh": f"touch {folder}/ran"}
    contents |= {"info/index.json": json.dumps(index), "info/files": "\n".join(contents)}
    path = folder / f"{name}-{version}-{build}.tar.bz2"
    with tarfile.open(path, "w:bz2") as archive:
        for member, text in contents.items():
            entry = tarfile.TarInfo(member)
            entry.size = len(text)
            archive.addfile(entry, io.BytesIO(text.encode()))
    return {path.name: index | {"sha256": hashlib.sha256(path.read_bytes()).hexdigest()}}


@pytest.fixture
def channel(wheels, tmp_path):
    pytest.importorskip("rattler")
    for version in ("2022.2.1", "2023.1.0"):
        file = f"onednn_cpu_gomp-{version}.data/data/lib/libdnnl.so.3"
        write_wheel(wheels, "onednn-cpu-gomp", version, file)
    folder = tmp_path / "channel" / ("linux-64" if platform.machine() == "x86_64" else "linux-aarch64")
    folder.mkdir(parents=True)
    packages = write_conda_package(folder, "libstdcxx", "16", "0", "lib/libstdc++.so.6")
    for name in ("2.7 omp_0", "3.1 omp_0", "3.12 omp_0", "3.12.1 omp_0", "3.12.1 tbb_0", "3.13 tbb_0"):
        packages |= write_conda_package(folder, "onednn", *name.split(), "lib/libdnnl.so.3", ["libstdcxx"])
    (folder / "repodata.json").write_text(json.dumps({"packages": packages}))
    (folder.parent / "noarch").mkdir()
    (folder.parent / "noarch/repodata.json").write_text("{}")
    return folder


def forbid_fetching(monkeypatch):
    monkeypatch.setattr(fetcher, "run_python", lambda *_, **__: pytest.fail("a fetcher was started"))


def main_text(spec):
    return Path(spec.library, "lib/libdnnl.so.3").read_text()


def test_a_version_is_fetched_once_and_then_needs_no_pip(wheels, monkeypatch, capsys):
    spec = resolve(None, "cudnn-cu12==9.14")
    assert (spec.kind.name, spec.published) == ("cudnn", "cudnn-cu12==9.14.0.64")
    assert [file.read_text() for file in cache_folder().rglob("libcudnn.so.9")] == ["9.14.0.64"]
    assert str(cache_folder()) in capsys.readouterr().err
    forbid_fetching(monkeypatch)
    assert resolve("cudnn", " cuDNN-cu12 == 9.14.* ") == resolve_baseline(spec, spec.published) == spec


def test_a_quiet_pip_still_lists_the_versions(wheels, monkeypatch):
    monkeypatch.setenv("PIP_QUIET", "2")
    assert published_versions(resolve("cudnn").kind, "cudnn-cu12")[-1] == "9.14.0.64"


def test_what_a_killed_fetch_left_is_removed_and_a_running_ones_is_not(wheels):
    killed = "import os\nfrom convfuzz.targets.published.cache import cached_build\n"
    subprocess.run([sys.executable, "-c", killed + "cached_build('a', lambda _: os.kill(os.getpid(), 9))"])
    (left,) = cache_folder().iterdir()
    recent, old = (cache_folder() / f".fetching-another-host@{pid}@x" for pid in (2**23, 1))
    recent.mkdir()
    old.mkdir()
    os.utime(old, (0, 0))

    def make(build):
        assert not left.exists()
        cached("another command's")
        build.mkdir()

    assert {cached_build("b", make), recent} == set(cache_folder().iterdir())


@pytest.mark.parametrize("damage", [Path.unlink, lambda file: file.write_text("cut")])
def test_a_damaged_cache_names_its_folder(wheels, damage):
    wheel = write_wheel(wheels, "nvidia-cudnn-cu13", "9.19.0.56", "nvidia/cudnn/lib/libcudnn.so.9")
    by_version = unpack(wheel).rename(cache_folder() / "nvidia-cudnn-cu13-9.19.0.56")
    for library, folder in ((wheel, unpack(wheel)), ("cudnn-cu13==9.19", by_version)):
        assert resolve(None, library).library == str(folder)
        damage(folder / "nvidia/cudnn/lib/libcudnn.so.9")
        with pytest.raises(
            UserError, match=f"{re.escape(str(folder))} is damaged: .*libcudnn.so.9.* Delete it"
        ):
            resolve(None, library)


def test_a_version_that_does_not_exist_lists_those_that_load_in_order(wheels):
    with pytest.raises(
        UserError, match=r"no version 9\.2\. It has 9.1.0.70, 9.9.0.52, 9.14.0.9, 9.14.0.64\.$"
    ):
        resolve(None, "cudnn-cu12==9.2")


def test_onednn_goes_by_its_own_versions_and_prefers_a_wheel(channel):
    assert published_versions(resolve("onednn").kind) == ["3.1.0", "3.12.0", "3.12.1"]
    assert main_text(resolve(None, "onednn==3.1")) == "2023.1.0"


def test_a_conda_build_comes_with_what_it_needs_and_is_fetched_once(channel, monkeypatch):
    spec = resolve(None, "onednn==3.12")
    assert (spec.published, main_text(spec)) == ("onednn==3.12.1", "3.12.1 omp_0")
    assert Path(spec.library, "lib/libstdc++.so.6").exists() and not (channel / "ran").exists()
    assert main_text(resolve(None, "onednn==3.12.0")) == "3.12 omp_0"
    forbid_fetching(monkeypatch)
    assert resolve(None, "onednn==3.12") == spec


def test_a_version_that_neither_has_lists_those_of_both(channel):
    with pytest.raises(UserError, match=r"onednn has no version 3\.13\. It has 3.1.0, 3.12.0, 3.12.1\.$"):
        resolve(None, "onednn==3.13")


def test_a_channel_that_cannot_be_read_is_named_and_is_not_taken_for_an_empty_one(channel, capsys):
    channel.parent.rename(channel.parent.with_name("gone"))
    with pytest.raises(UserError, match=r"channel can't be asked for onednn: .* Or use 3\.1\.0\.$"):
        resolve(None, "onednn==3.12")
    assert published_versions(resolve("onednn").kind) == ["3.1.0"]
    assert "only those that are installed or cached count" in capsys.readouterr().err


def test_a_damaged_conda_package_is_named_and_leaves_nothing_in_the_cache(channel):
    (channel / "onednn-3.12.1-omp_0.tar.bz2").write_text("cut")
    with pytest.raises(UserError, match=r"Can't fetch onednn 3\.12\.1 from"):
        resolve(None, "onednn==3.12")
    assert not list(cache_folder().iterdir())


def test_an_installed_version_needs_no_network(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    forbid_fetching(monkeypatch)
    wheel = write_wheel(tmp_path, "nvidia-cudnn-cu12", "9.14.0.64", "nvidia/cudnn/lib/libcudnn.so.9")
    zipfile.ZipFile(wheel).extractall(tmp_path)
    next(tmp_path.glob("*.dist-info")).joinpath("RECORD").write_text("nvidia/cudnn/lib/libcudnn.so.9,,\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert resolve(None, "cudnn-cu12==9.14").library == str(tmp_path / "nvidia/cudnn/lib")
    (tmp_path / "conda-meta").mkdir()
    (tmp_path / "conda-meta/onednn-3.12-omp_h83_0.json").touch()
    monkeypatch.setattr(sys, "prefix", str(tmp_path))
    assert resolve(None, "onednn==3.12").library == str(tmp_path)


def test_a_wheel_is_a_library_too_and_names_its_target(wheels):
    wheel = write_wheel(wheels, "nvidia-cudnn-jit-cu13", "9.19.0.56", "nvidia/cudnn_jit/lib/libcudnn.so.9")
    assert resolve(None, wheel).kind.name == "cudnn"


def test_a_damaged_wheel_is_named_and_leaves_nothing_in_the_cache(wheels):
    wheel = next(wheels.glob("*9.1.0.70*"))
    wheel.write_bytes(wheel.read_bytes()[:100])
    with pytest.raises(UserError, match="is no whole wheel"):
        resolve(None, wheel)
    assert not list(cache_folder().iterdir())


@pytest.mark.parametrize(
    ("target", "library", "words"),
    [
        (None, "cudnn=9.14", "like cudnn==9.14"),
        (None, "cudnn>=9.14", "like cudnn==9.14"),
        (None, "cudnn==--index-url", "names no version"),
        (None, "cudn==9.14", "Did you mean cudnn"),
        ("onednn", "cudnn==9.14", "no published build of oneDNN"),
        ("example", "cudnn==9.14", "not for example"),
        (None, "cudnn", "doesn't exist"),
    ],
)
def test_anything_else_is_refused_before_pip_starts(target, library, words, monkeypatch):
    forbid_fetching(monkeypatch)
    with pytest.raises(UserError, match=words):
        resolve(target, library)
