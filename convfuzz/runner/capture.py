"""Names the kernels that plans launch on a GPU. Their stream is captured, so none of the kernels runs."""

import contextlib
import ctypes
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_void_p
from functools import cache
from typing import Any

from convfuzz.case.model import Case
from convfuzz.runner.lane import REFUSALS, Lane, Launch
from convfuzz.targets.base import Buffers, Plan, Scope, Target, selects

_RELAXED_CAPTURE = 2
_KERNEL_NODE = 0


class _KernelParams(ctypes.Structure):
    """CUDA_KERNEL_NODE_PARAMS_v2."""

    _fields_ = (
        ("function", c_void_p),
        ("dimensions", c_uint * 7),
        ("arguments", c_void_p * 2),
        ("kernel", c_void_p),
        ("context", c_void_p),
    )


class _Captured(Plan):
    """Stands in for a prepared plan, so that a lane gives it the buffers of a real launch."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self.name = plan, plan.name
        self.workspace_bytes, self.filter_strides = plan.workspace_bytes, plan.filter_strides
        self.kernels: tuple[str, ...] = ()

    def launch(self, buffers: Buffers) -> None:
        driver, stream, graph = _driver(), c_void_p(buffers.launch_stream), c_void_p()
        if driver.cuStreamBeginCapture_v2(stream, _RELAXED_CAPTURE):
            return
        launched = False
        with contextlib.suppress(*REFUSALS):
            self._plan.launch(buffers)
            launched = True
        driver.cuStreamEndCapture(stream, byref(graph))
        if graph:
            self.kernels = tuple(dict.fromkeys(filter(None, map(_name, _nodes(graph))))) if launched else ()
            driver.cuGraphDestroy(graph)


def kernels_of_plans(target: Target, lane: Lane, case: Case, scope: Scope) -> dict[str, tuple[str, ...]]:
    """Each kernel once, in order. Plans that refuse the case or can't be captured are left out."""
    if not hasattr(_driver(), "cuFuncGetName"):  # It came with CUDA 12.3.
        return {}
    plans: list[Plan] = []
    captured: list[_Captured] = []
    with contextlib.suppress(*REFUSALS):
        plans = target.plans(case, scope, lane.stream)
        for plan in plans:
            # Any other plan may use memory or streams of its own, which a capture would spoil.
            if plan.roams and selects(case.plan, plan.name):
                with contextlib.suppress(*REFUSALS):
                    plan.prepare()
                    captured.append(_Captured(plan))
        rest = [Launch(each, each.traits) for each in captured]
        while rest:
            if room := lane.capacity(case, rest):
                lane.submit(case, rest[:room], False)
                lane.collect()
            rest = rest[room or 1 :]
    for plan in plans:
        plan.close()
    return {each.name: each.kernels for each in captured if each.kernels}


def _nodes(graph: c_void_p) -> list[c_void_p]:
    count = c_size_t()
    _driver().cuGraphGetNodes(graph, None, byref(count))
    nodes = (c_void_p * count.value)()
    _driver().cuGraphGetNodes(graph, nodes, byref(count))
    return [c_void_p(node) for node in nodes if node]


def _name(node: c_void_p) -> str:
    driver, kind, params, name = _driver(), c_int(), _KernelParams(), c_char_p()
    if driver.cuGraphNodeGetType(node, byref(kind)) or kind.value != _KERNEL_NODE:
        return ""
    if driver.cuGraphKernelNodeGetParams_v2(node, byref(params)):
        return ""
    if params.function:
        driver.cuFuncGetName(byref(name), c_void_p(params.function))
    else:
        driver.cuKernelGetName(byref(name), c_void_p(params.kernel))
    return _demangled(name.value or b"")


def _demangled(symbol: bytes) -> str:
    made = _demangler()(symbol, None, None, byref(c_int())) if symbol.startswith(b"_Z") else None
    if made:
        symbol = ctypes.string_at(made)
        ctypes.CDLL(None).free(c_void_p(made))
    return symbol.decode(errors="replace")


@cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@cache
def _demangler() -> Any:
    demangle = ctypes.CDLL("libstdc++.so.6")["__cxa_demangle"]
    demangle.restype = c_void_p
    return demangle
