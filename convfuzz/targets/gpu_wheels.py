"""Which of the wheels for CUDA 12 and 13 are installed, and the command that installs a matching set."""

import importlib.metadata

from convfuzz.gpus import newest_cuda

_MAJORS = (12, 13)
# The wheels of one family write the same files, and pip lets the later one overwrite the earlier.
_CUDNN, _CUPY = "nvidia-cudnn-cu{}", "cupy-cuda{}x"


def cupy_major() -> int | None:
    return next(iter(_installed(_CUPY)), None)


def install_hint() -> str:
    """The way to a working CuPy and cuDNN, as a sentence."""
    return mixture() or f"Run: {_install_command()}"


def torch_hint() -> str:
    """The way to a working PyTorch. With the extra in the request, pip takes one for the same CUDA."""
    if words := mixture():
        return words
    major = cupy_major()
    return f"Run: pip install 'convfuzz[cuda{major},torch]'" if major else "Run: pip install torch"


def mixture() -> str:
    """Says which installed wheels overwrite each other, and the way out. Empty if none do."""
    mixed = [family for family in (_CUDNN, _CUPY) if len(_installed(family)) > 1]
    if not mixed:
        return ""
    sentences = []
    for family in mixed:
        both = " and ".join(f"{family.format(major)} {each}" for major, each in _installed(family).items())
        sentences.append(f"{both} are both installed, and write the same files.")
    wheels = [family.format(major) for family in (_CUDNN, _CUPY) for major in _installed(family)]
    return f"{' '.join(sentences)} Run: pip uninstall -y {' '.join(wheels)} && {_install_command()}"


def _install_command() -> str:
    """It takes the CUDA of the installed PyTorch, and names that PyTorch, so that pip keeps to its pins."""
    torch = _distribution("torch")
    needs = " ".join(torch.requires or ()) if torch else ""
    by_driver = 12 if (newest_cuda() or 13) < 13 else 13
    major = next((each for each in _MAJORS if _CUDNN.format(each) in needs), by_driver)
    return f"pip install 'convfuzz[cuda{major}]'" + (f" torch=={torch.version}" if torch else "")


def _installed(family: str) -> dict[int, str]:
    """The version of each of a family's wheels, by its CUDA."""
    return {major: each.version for major in _MAJORS if (each := _distribution(family.format(major)))}


def _distribution(name: str) -> importlib.metadata.Distribution | None:
    return next(iter(importlib.metadata.distributions(name=name)), None)
