"""Names the kernels that plans launch on a GPU. Their stream is captured, so none of the kernels runs."""

import contextlib
import ctypes
from functools import cache
from typing import Any

from cuda.bindings import driver

from convfuzz.case.case import Case
from convfuzz.records.plan import Plan
from convfuzz.runner.lane import REFUSALS, Lane, Launch
from convfuzz.targets.base import Buffers, Runnable, Scope, Target, Unsupported

# The first driver that can name a kernel.
_CUDA_12_3 = 12030
# A plan may copy its tensors with CuPy, whose kernels are ours and not the library's.
_OURS = "cupy_"


class _Captured(Runnable):
    """Stands in for a prepared plan, so that a lane gives it the buffers of a real launch."""

    def __init__(self, real: Runnable) -> None:
        self._real, self.plan = real, real.plan
        self.workspace_bytes, self.filter_strides = real.workspace_bytes, real.filter_strides
        self.kernels: tuple[str, ...] = ()

    def launch(self, buffers: Buffers) -> None:
        stream, relaxed = buffers.launch_stream, driver.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
        if driver.cuStreamBeginCapture(stream, relaxed)[0]:
            raise Unsupported("it can't be captured")
        launched = False
        with contextlib.suppress(*REFUSALS):
            self._real.launch(buffers)
            launched = True
        error, graph = driver.cuStreamEndCapture(stream)
        if not error:
            self.kernels = _kernels(graph) if launched else ()
            driver.cuGraphDestroy(graph)
        raise Unsupported("it was only captured")  # So the lane compares no result.


def kernels_of_plans(target: Target, lane: Lane, case: Case, scope: Scope) -> dict[Plan, tuple[str, ...]]:
    """Each plan's kernels, once each and in order. Plans that refuse or can't be captured are left out."""
    if driver.cuDriverGetVersion()[1] < _CUDA_12_3:
        return {}
    runnables: list[Runnable] = []
    captured: list[_Captured] = []
    with contextlib.suppress(*REFUSALS):
        runnables = target.plans(case, scope, lane.stream)
        for runnable in runnables:
            # Any other plan may use memory or streams of its own, which a capture would spoil.
            if runnable.roams and runnable.plan.is_selected_by(case.plan):
                with contextlib.suppress(*REFUSALS):
                    runnable.prepare()
                    captured.append(_Captured(runnable))
        rest = [Launch(each, each.plan) for each in captured]
        while rest:
            if room := lane.capacity(case, rest):
                lane.submit(case, rest[:room], False)
                lane.collect()
            rest = rest[room or 1 :]
    if case.is_heavy:
        lane.release()
    for runnable in runnables:
        runnable.close()
    return {each.plan: each.kernels for each in captured if each.kernels}


def _kernels(graph: Any) -> tuple[str, ...]:
    count = driver.cuGraphGetNodes(graph)[2]
    nodes = driver.cuGraphGetNodes(graph, count)[1] if count else []
    names = dict.fromkeys(map(_kernel_name, nodes))
    return tuple(name for name in names if name and not name.startswith(_OURS))


def _kernel_name(node: Any) -> str:
    """The name of a node's kernel; empty for a node that is no kernel, such as a copy."""
    if driver.cuGraphNodeGetType(node)[1] != driver.CUgraphNodeType.CU_GRAPH_NODE_TYPE_KERNEL:
        return ""
    error, params = driver.cuGraphKernelNodeGetParams(node)
    if error:
        return ""
    _, name = driver.cuFuncGetName(params.func) if int(params.func) else driver.cuKernelGetName(params.kern)
    return _demangled(name or b"")


def _demangled(symbol: bytes) -> str:
    made = _demangler()(symbol, None, None, None) if symbol.startswith(b"_Z") else None
    if made:
        symbol = ctypes.string_at(made)
        ctypes.CDLL(None).free(ctypes.c_void_p(made))
    return symbol.decode(errors="replace")


@cache
def _demangler() -> Any:
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = ctypes.c_void_p
    return demangle
