"""What issue templates ask about the machine on which a fault was seen. None of it names a host or user."""

import contextlib
import platform
import re
import subprocess
from pathlib import Path

from convfuzz.export.toolchain import find_compiler
from convfuzz.targets.reproducer import Toolchain

_VECTOR_FLAG = re.compile(r"\b(?:sse4|avx|amx|fma|f16c|asimd|sve|bf16|i8mm)\w*")
_VERSION_LINE = re.compile(r".*\d+\.\d+\.\d+.*")
_COMPILER_SECONDS = 30


def this_machine(toolchain: Toolchain | None, on_gpu: bool) -> dict[str, str]:
    """What can't be found out is left out."""
    facts = {
        "CPU flags": "" if on_gpu else _vector_flags(),
        "OS": _system(),
        "Compiler": _compiler(toolchain) if toolchain else "",
        "Python": platform.python_version(),
    }
    return {name: value for name, value in facts.items() if value}


def _vector_flags() -> str:
    with contextlib.suppress(OSError):
        return " ".join(sorted(set(_VECTOR_FLAG.findall(Path("/proc/cpuinfo").read_text()))))
    return ""


def _system() -> str:
    kernel = f"{platform.system()} {platform.release()} {platform.machine()}"
    with contextlib.suppress(OSError):
        return f"{platform.freedesktop_os_release()['PRETTY_NAME']}, {kernel}"
    return kernel


def _compiler(toolchain: Toolchain) -> str:
    if compiler := find_compiler(toolchain):
        with contextlib.suppress(OSError, subprocess.SubprocessError):
            said = subprocess.check_output([compiler, "--version"], text=True, timeout=_COMPILER_SECONDS)
            return next(iter(_VERSION_LINE.findall(said)), "")
    return ""
