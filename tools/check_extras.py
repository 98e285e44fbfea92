"""Checks what the documented extras resolve to today, from the packages' metadata alone.

    python tools/check_extras.py [UV]

UV is the path of the uv program. It needs the package index, but downloads no wheel.
Exits with 1 if an install would bring two cuDNNs or an old PyTorch, or change the user's PyTorch.
"""

import subprocess
import sys
import tempfile
import tomllib
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from packaging.version import Version

EXTRAS = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"][
    "optional-dependencies"
]
UV = sys.argv[1] if len(sys.argv) > 1 else "uv"
# PyPI's PyTorch is for CUDA 12 up to 2.10, and for CUDA 13 from 2.11 on.
OLDEST_TORCH = {12: Version("2.10"), 13: Version("2.11")}
USERS_TORCH = (("2.4.1", 12), ("2.10.0", 12), ("2.11.0", 13))

Pins = dict[str, str]


class Result(NamedTuple):
    name: str
    pins: Pins
    problems: list[str]


def extras(*names: str) -> list[str]:
    return [requirement for name in names for requirement in EXTRAS[name]]


def resolved(requirements: list[str], installed: Pins | None = None) -> Pins:
    """What is installed after this request. As pip does, uv keeps an installed version if it can."""
    installed = installed or {}
    with tempfile.TemporaryDirectory() as folder:
        pins = Path(folder, "pins.txt")
        pins.write_text("".join(f"{name}=={version}\n" for name, version in installed.items()))
        platform = [
            "--python",
            sys.executable,
            "--no-python-downloads",
            "--python-platform",
            "x86_64-manylinux_2_28",
        ]
        plain = ["--quiet", "--no-header", "--no-annotate", "--only-binary", ":all:"]
        command = [UV, "pip", "compile", "-", "--output-file", str(pins), *platform, *plain]
        subprocess.run(command, input="\n".join(requirements), text=True, check=True)
        return installed | dict(line.split("==") for line in pins.read_text().split())


def problems(pins: Pins, cuda: int) -> Iterator[str]:
    cudnns = [name for name in pins if name.startswith("nvidia-cudnn-cu")]
    if cudnns != [f"nvidia-cudnn-cu{cuda}"]:
        yield f"it should have one cuDNN, for CUDA {cuda}"


def in_turn(cuda: int, first: list[str], then: list[str]) -> Result:
    """Two installs into one venv, each of the extra for that CUDA and some others."""
    first, then = [f"cuda{cuda}", *first], [f"cuda{cuda}", *then]
    pins = resolved(extras(*then), resolved(extras(*first)))
    found = [*problems(pins, cuda), *["its PyTorch is old"] * (Version(pins["torch"]) < OLDEST_TORCH[cuda])]
    return Result(f"{','.join(first)}, then {','.join(then)}", pins, found)


def beside(version: str, cuda: int) -> Result:
    before = resolved([f"torch=={version}"])
    after = resolved([*extras(f"cuda{cuda}"), f"torch=={version}"], before)
    own = [name for name in before if name.startswith(("torch", "nvidia-"))]
    changed = [f"it changes {name}" for name in own if after[name] != before[name]]
    return Result(f"cuda{cuda} beside PyTorch {version}", after, [*problems(after, cuda), *changed])


def main() -> int:
    orders: list[tuple[list[str], list[str]]] = [([], ["torch"]), (["torch", "onnxruntime", "openvino"], [])]
    with ThreadPoolExecutor(8) as pool:
        checks = [pool.submit(in_turn, cuda, *order) for cuda in OLDEST_TORCH for order in orders]
        checks += [pool.submit(beside, *each) for each in USERS_TORCH]
    results = [check.result() for check in checks]
    for name, pins, found in results:
        shown = [f"{each} {pins[each]}" for each in pins if each == "torch" or "cudnn" in each]
        print(f"{name}: {', '.join(shown)}: {'; '.join(found) or 'ok'}")
    return int(any(result.problems for result in results))


if __name__ == "__main__":
    sys.exit(main())
