"""Notes in the shared status whether a user's code is inside a compiler, since that time is no hang."""

import sys
import threading
import time
import traceback

from convfuzz.runner.status import SharedStatus

# Modules that are on the stack while code compiles, and not while it runs.
_COMPILERS = {
    "triton.compiler.compiler",
    "triton.runtime.build",
    "torch._dynamo.convert_frame",
    "torch._inductor.compile_fx",
    "torch.utils.cpp_extension",
    "cupy.cuda.compiler",
    "numba.core.compiler",
}
# Far below the shortest deadline.
_LOOK_SECONDS = 0.2


def watch_compilers(status: SharedStatus) -> None:
    """A compiler that holds the interpreter's lock stops the watching, and so leaves the note as it is."""

    def watch() -> None:
        while True:
            time.sleep(_LOOK_SECONDS)
            status.note_compiling(_is_compiling())

    threading.Thread(target=watch, daemon=True).start()


def _is_compiling() -> bool:
    """In any thread: autograd has one of its own for each GPU."""
    frames = (frame for top in sys._current_frames().values() for frame, _ in traceback.walk_stack(top))
    return any(frame.f_globals.get("__name__") in _COMPILERS for frame in frames)
