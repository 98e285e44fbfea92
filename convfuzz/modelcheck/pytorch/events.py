"""Turns what the hooks say of a convolution into calls."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from convfuzz.case.case import Case, Shape
from convfuzz.case.kinds import FLOATS, DType, Layout, Op, Role
from convfuzz.errors import InvalidCase
from convfuzz.importers import transposed
from convfuzz.importers.records import number_format
from convfuzz.importers.tensors import Tensor, check_output, gaps
from convfuzz.modelcheck.calls import Call, Recording
from convfuzz.modelcheck.pytorch.engines import EngineRuntime
from convfuzz.modelcheck.pytorch.inductor import InductorRuntime
from convfuzz.modelcheck.pytorch.runtime import TorchRuntime
from convfuzz.modelcheck.sandboxes import TargetSetup
from convfuzz.oracle.profile import quantum_of
from convfuzz.targets.pytorch import operators
from convfuzz.targets.pytorch.inductor.kind import Inductor, InductorCuda
from convfuzz.targets.pytorch.invocation import GRADIENTS, Invocation, keeps_apart
from convfuzz.targets.registry import resolve
from convfuzz.targets.spec import TargetSpec

Event = Mapping[str, Any]

_TARGETS = {"cpu": "torch", "cuda": "torch-cuda"}
_OPS = {"input": Op.DGRAD, "weight": Op.WGRAD}


def calls_of(recording: Recording, event: Event) -> list[Call]:
    """The event's calls. If it can have none, the recording gets the reason."""
    # The ranks of a parallel job make the same calls, so the first GPU of each model stands for the others.
    device = recording.devices.setdefault(event["device_model"], event["device"])
    try:
        return _calls({**event, "device": device})
    except InvalidCase as error:
        recording.unseen.setdefault(event["layer"], str(error))
        return []


def calls_with_results(recording: Recording, event: Event) -> list[Call]:
    """Those whose case's result the call has computed. The bias's gradient is no case's."""
    return calls_of(recording, event) if not event["backward"] or any(event["gradients"][:2]) else []


def record_generated(recording: Recording, event: Event) -> None:
    """Adds a convolution for which Inductor has generated kernels."""
    recording.add(calls_of(recording, event))
    if event["is_dynamic"]:
        why = "Inductor's kernels for it take any size, and were checked only at the first"
        recording.unseen[f"{event['layer']} at other sizes"] = why


def record_refusal(recording: Recording, event: Event, calls: Sequence[Call], words: str) -> None:
    """`calls` are the event's, which raised an error with these words."""
    why = f"PyTorch refused this call: {words}"
    recording.refused |= dict.fromkeys(calls, why)
    if not calls:
        recording.unseen[event["layer"]] = why


def record_missing_backward(recording: Recording, forward: Sequence[Event]) -> None:
    """Adds the backward calls that these forward ones would lead to, where none was seen."""
    done = {(call.layer, call.case.x, call.case.w) for call in recording.calls if call.direction != "forward"}
    for event in reversed(forward):
        made = (call for call in calls_of(recording, event) if call in recording.calls)
        if any((call.layer, call.case.x, call.case.w) not in done for call in made):
            operator = operators.BACKWARD.get(event.get("operator", ""), "")
            recording.add(calls_of(recording, {**event, "backward": True, "operator": operator}))


def tensor_names(call: Call) -> dict[Role, str]:
    """PyTorch's names for the call's inputs and its result."""
    first, second = (Role.Y, Role.X) if call.transposed else (Role.X, Role.Y)
    names = {first: "input", Role.W: "weight", Role.BIAS: "bias", second: "grad_output"}
    result = call.case.result
    names[result] = "output" if result is second else f"grad_{names[result]}"
    return {role: names[role] for role in (*call.case.inputs, result)}


def _calls(event: Event) -> list[Call]:
    if "quantized" in event:
        return [] if event["backward"] else [_quantized_call(event)]
    runtime, case, is_transposed = _runtime(event), _case(event, _float_type(event)), event["transposed"]
    if "engine" in event:
        return _generated_calls(event, case, runtime)
    gradients = tuple(itertools.compress(GRADIENTS, event["gradients"])) if event["backward"] else ()
    ops = [_OPS[name] for name in gradients if name in _OPS] or [Op.WGRAD] * len(gradients)
    is_plain = len(gradients) == 1 and gradients[0] in _OPS
    invocation = Invocation(() if is_plain else gradients, _weight_strides(event, case), event["operator"])
    calls = []
    for op in ops if event["backward"] else [Op.FWD]:
        plain = transposed.PASSES[op] if is_transposed else op
        own = case.replace(op=plain, fuse=_fuse(event, op))
        call = Call(
            event["layer"], own, replace(runtime, invocation=invocation), is_transposed, event["place"]
        )
        calls.append(_with_views(call, event["tensors"]))
    return calls


def _generated_calls(event: Event, case: Case, library: TorchRuntime) -> list[Call]:
    """Inductor's autotuner also times the library, and may choose that on the next machine."""
    kind = InductorCuda() if library.setup.spec.kind.on_gpu else Inductor()
    setup = library.setup._replace(spec=TargetSpec(kind, event["folder"]))
    case = case.replace(op=event["op"], fuse=_fuse(event, Op(event["op"])))
    runtime = InductorRuntime(setup, event["engine"], library, event["as_matrices"])
    # Whether a kernel rounds to TF32 is written into it, by another switch than cuDNN's.
    calls = [Call(event["layer"], case.replace(tf32=True), runtime, place=event["place"])]
    return calls + [Call(event["layer"], case, library, place=event["place"])] * event["has_library"]


def _fuse(event: Event, op: Op) -> str:
    return "bias" if op is Op.FWD and "bias" in event["tensors"] else "none"


def _weight_strides(event: Event, case: Case) -> Shape:
    """Empty for a packed weight. Also for an expanded one, which can't hold data, and which PyTorch packs."""
    strides = tuple(event["tensors"]["weight"]["strides"])
    axes = zip(case.w, strides, case.placements[Role.W].strides, strict=True)
    is_packed = all(size == 1 or own == packed for size, own, packed in axes)
    return strides if not is_packed and keeps_apart(case.w, strides) else ()


def _quantized_call(event: Event) -> Call:
    stated, is_transposed = event["quantized"], event["transposed"]
    source, result = "yx" if is_transposed else "xy"
    keys = {"wscale": list(map(_shortest, stated["wscale"])), "wzero": stated["wzero"]}
    if len(set(stated["wzero"])) == 1:
        keys["wzero"] = stated["wzero"][0]
    for tensor, (scale, zero) in ((source, stated["input"]), (result, stated["output"])):
        keys |= {f"{tensor}scale": _shortest(scale), f"{tensor}zero": zero}
    # A case has a ReLU only after a bias.
    fuse = "bias-relu" if stated["relu"] else "bias" if "bias" in event["tensors"] else "none"
    case = _case(event, DType.U8).replace(op=Op.DGRAD if is_transposed else Op.FWD, fuse=fuse, **keys)
    built = tuple(engine for engine in stated["built"] if engine != "none")
    runtime = EngineRuntime(_runtime(event).setup, stated["engine"], built)
    return Call(event["layer"], case, runtime, is_transposed, event["place"])


def _shortest(scale: float) -> float:
    """The number with the fewest digits that is the same in f32, in which the engines hold a scale."""
    return scale if quantum_of(scale) == scale else float(str(np.float32(scale)))


def _runtime(event: Event) -> TorchRuntime:
    kind, _, index = event["device"].partition(":")
    if kind not in _TARGETS:
        raise InvalidCase(f"convfuzz has no target for PyTorch's device {kind}.")
    variables = dict(event["variables"])
    if kind == "cuda" and int(index):
        visible = variables.get("CUDA_VISIBLE_DEVICES")
        variables["CUDA_VISIBLE_DEVICES"] = visible.split(",")[int(index)] if visible else index
    switches = {name: on for name, on in event["switches"].items() if name not in ("tf32", "narrowed")}
    setup = TargetSetup(resolve(_TARGETS[kind]), tuple(sorted(variables.items())))
    site = {name: event[name] for name in ("functional", "compiled", "written_channels_last")}
    return TorchRuntime(setup, **site, **switches)


def _float_type(event: Event) -> DType:
    given, w = (event["tensors"][name] for name in ("input", "weight"))
    dtype, switches = number_format(given["type"]), event["switches"]
    if dtype not in FLOATS or w["type"] != given["type"]:
        raise InvalidCase(f"convfuzz can't run PyTorch on {given['type']} with a weight of {w['type']}.")
    if dtype is DType.F32 and switches.get("narrowed"):
        raise InvalidCase("convfuzz can't run PyTorch with mkldnn's fp32_precision lowered.")
    return dtype


def _case(event: Event, dtype: DType) -> Case:
    """The plain convolution's forward pass, on packed tensors."""
    given, w = (event["tensors"][name] for name in ("input", "weight"))
    x: Shape = tuple(given["shape"])
    if event["transposed"]:
        rank = len(x) - 2
        names = ("stride", "dilation", "padding", "output_padding")
        axes = zip(x[2:], w["shape"][2:], *((event[name] * rank)[:rank] for name in names), strict=False)
        x = (x[0], w["shape"][1] * event["groups"], *(transposed.padded_size(*axis) for axis in axes))
    case = Case(
        Op.FWD,
        x,
        w["shape"],
        stride=event["stride"],
        dilation=event["dilation"],
        pad_before=event["padding"],
        groups=event["groups"],
        dtype=dtype,
        layout=Layout.NHWC if event["channels_last"] else Layout.NCHW,
        tf32=dtype is not DType.F32 or event["switches"].get("tf32", True),
        threads=event["threads"] if event["device"] == "cpu" else 1,
    )
    if event["transposed"]:
        check_output(case, tuple(given["shape"]))
    return case


def _with_views(call: Call, described: Event) -> Call:
    """With its inputs' gaps and offsets. PyTorch copies an input that is no slice in the call's layout."""
    case, names = call.case, tensor_names(call)
    found: dict[Role, tuple[Shape | int, int]] = dict.fromkeys(Role, (0, 0))
    for role in case.factors:
        if each := described.get(names[role]):
            gap = gaps(Tensor(tuple(each["shape"]), tuple(each["strides"]), case.dtype), case.layout)
            if gap is not None or role is Role.W:
                found[role] = (gap or 0, each["address"] // case.dtype.itemsize)
    offset = [found[role][1] for role in (Role.X, Role.W, Role.Y)]
    return replace(call, case=case.replace(xgap=found[Role.X][0], ygap=found[Role.Y][0], offset=offset))
