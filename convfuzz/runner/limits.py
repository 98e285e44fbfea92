"""Tells a limit of this machine, which is no fault of a library, from a crash or an error."""

import errno
import os
import re
import resource

_MEMORY = {
    resource.RLIMIT_AS: "{:,} bytes of address space (ulimit -v)",
    resource.RLIMIT_DATA: "{:,} bytes of data (ulimit -d)",
}
_THREADS = {resource.RLIMIT_NPROC: "{:,} processes and threads (ulimit -u)"}
# What C, C++, Python, PyTorch and CUDA's libraries say when they are refused memory.
_NO_MEMORY = re.compile(
    r"(can't|cannot|failed to|unable to) allocate|out of memory|bad_alloc|MemoryError|ALLOC(ATION)?_FAILED",
    re.IGNORECASE,
)


def lacks_memory(words: str) -> bool:
    """Whether a target's error says that it was refused memory. A larger machine might run the case."""
    return _NO_MEMORY.search(words) is not None


def limit_behind(last_words: str) -> str:
    """The limits, in words, if a sandbox's last line says that the system refused it a thread or memory."""
    if os.strerror(errno.EAGAIN) in last_words:
        return _in_force(_MEMORY | _THREADS) or "the system's number of threads"
    return (_in_force(_MEMORY) or "its memory") if lacks_memory(last_words) else ""


def _in_force(kinds: dict[int, str]) -> str:
    limits = {words: resource.getrlimit(kind)[0] for kind, words in kinds.items()}
    return ", ".join(words.format(most) for words, most in limits.items() if most != resource.RLIM_INFINITY)
