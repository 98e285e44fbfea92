"""The text of a fault's reproducers, for whichever target it is of."""

import functools
import io
import math
import re
import signal
from collections.abc import Iterator, Mapping

import numpy as np

from convfuzz.case import tensors
from convfuzz.case.case import Case
from convfuzz.case.formats import FORMATS
from convfuzz.case.kinds import DataKind, DType, Fuse, Mode, Role
from convfuzz.case.quantization import PER_CHANNEL, SCALES, ZEROS
from convfuzz.export import generated, listed, toolchain, wording
from convfuzz.export.literals import WIDTH, Record
from convfuzz.export.subject import PinnedCase, Subject
from convfuzz.export.text import render_text
from convfuzz.records.run import Verdict
from convfuzz.runner.child.guarded import FENCE, GUARD
from convfuzz.runner.lane import guard_word
from convfuzz.targets.base import GUARD_BYTES
from convfuzz.targets.reproducer import Fields, Name, Reproducer, Step

PYTHON, CPP = "repro.py", "repro.cpp"
ALONE = "This step runs alone, without the convolution."
# Each is imported, or included, if the program's text uses it.
_MODULES = "ctypes glob importlib importlib.util itertools math mmap os re signal sys warnings"
_HEADERS = {
    "sys/mman.h": "mprotect",
    "cuda_bf16.h": "__nv_bfloat16",
    "cuda_fp16.h": "__half",
    "cuda_fp8.h": "__nv_fp8",
    "algorithm": r"std::(min|copy)",
    "bit": "std::bit_cast",
    "cmath": r"NAN\b|INFINITY",
    "csignal": "signal",
    "cstdio": "printf",
    "cstring": "strsignal",
    "fstream": "ifstream",
    "map": "std::map",
    "numeric": "std::accumulate",
    "set": "std::set",
    "stdexcept": "runtime_error",
    "string": "string",
    "vector": "std::vector",
}
# A giant's tensors would take a GiB of the host's memory, or NumPy minutes, so repro.py leaves them to CuPy.
_GIANT_BYTES, _GIANT_ELEMENTS = 2**30, 2**25
# The terms of the reference that take about ten seconds, on the host and on a GPU.
_MOST_TERMS = {PYTHON: (2**26, 2**33), CPP: (2**28, 2**37)}


def reproducers(subject: Subject, library: Reproducer) -> dict[str, bytes]:
    """Each file by its name: the programs, and the user's own tensors if they read any."""
    files = {PYTHON: python_program(subject, library).encode()}
    if library.toolchain:
        files[CPP] = _cpp(subject, library).encode()
    for case in (case for case in subject.cases if case.data_kind is DataKind.FILE):
        for role in case.reads:
            np.save(file := io.BytesIO(), np.ascontiguousarray(tensors.given(case, role), "<f8"))
            files[generated.tensor_file(case, role)] = file.getvalue()
    return files


def stays_on_gpu(subject: Subject) -> bool:
    """Whether the tensors are too large for a reproducer to make and check on the host."""
    large = subject.span_bytes > _GIANT_BYTES or subject.elements > _GIANT_ELEMENTS
    return large and subject.finding.environment.on_gpu


def python_program(subject: Subject, library: Reproducer, step: Step | None = None) -> str:
    """With `step`, a program that runs only that step of the call."""
    giant, lists = stays_on_gpu(subject), listed.can_list(subject)
    context = _context(subject, library, None if lists else _MOST_TERMS[PYTHON][giant])
    exotic = lists and not all(hasattr(np, FORMATS[dtype].numpy) for dtype in _types(subject))
    needs = "CuPy, " * giant + "ml_dtypes, " * exotic + library.needs
    context |= {"skeleton": "program.py.j2", "giant": giant, "needs_ml_dtypes": exotic, "needs": needs}
    context |= {"alone": ALONE if step else "", "file": step.file if step else PYTHON}
    draft = render_text(library.template(".py"), **context, imports=[], constants=[])
    imports = [name for name in _MODULES.split() if re.search(rf"(?<![\w.]){name}\.", draft)]
    named = {name: value for name, value in library.constants.items() if re.search(rf"\b{name}\b", draft)}
    return render_text(library.template(".py"), **context, imports=imports, constants=_assignments(named))


def _cpp(subject: Subject, library: Reproducer) -> str:
    assert library.toolchain
    on_gpu = subject.finding.environment.on_gpu
    types = {dtype: listed.cpp_types(on_gpu).get(dtype) for dtype in _types(subject)}
    lists = listed.can_list(subject) and all(types.values())
    context = _context(subject, library, None if lists else _MOST_TERMS[CPP][on_gpu]) | {
        "skeleton": "program.cpp.j2",
        "toolchain": library.toolchain,
        "build": toolchain.build_line(library.toolchain),
        "types": types,
        "narrow": any(map(listed.is_narrow, types)),
    }
    draft = render_text(library.template(".cpp"), **context, includes=[])
    includes = [name for name, pattern in _HEADERS.items() if re.search(pattern, draft)]
    return render_text(library.template(".cpp"), **context, includes=includes)


def _types(subject: Subject) -> list[DType]:
    return sorted(
        {case.placements[role].dtype for case in subject.cases for role in (*case.inputs, case.result)}
    )


def _context(subject: Subject, library: Reproducer, most_terms: int | None) -> Fields:
    """`most_terms` limits a reference that the program computes; None if it lists the expected values."""
    finding, cases, verdict = subject.finding, subject.cases, subject.finding.run.verdict
    pinned = [*subject.judged, *(subject.fault._replace(case=case) for case in subject.history)]
    own = library.context(cases)
    uses = {
        "flip": any(case.mode is Mode.CONV for case in cases),
        "relu": any(case.fuse is Fuse.BIAS_RELU for case in cases),
        "bias": any(case.fuse is not Fuse.NONE for case in cases),
    }
    unused = [name for name, used in uses.items() if not used and most_terms is None]
    described: list[Fields] = []
    for each in pinned:
        fields = _fields(each.case, library, subject, most_terms is None)
        fields |= _check(each, subject, library, most_terms)
        described.append({"line": each.case, "fields": {k: v for k, v in fields.items() if k not in unused}})
    sampled = any(each["fields"].get("sample_step", 1) > 1 for each in described[: len(subject.judged)])
    right = "exact" if all(each.is_exact for each in subject.judged) else "within its bound"
    return own | {
        "title": wording.title(finding, library),
        "device": finding.environment.device,
        "fault": described[0],
        "control": subject.control and described[1],
        "history": described[len(subject.judged) :],
        "embedded": functools.partial(generated.embedded, finding.environment.on_gpu),
        "formats": {dtype.upper(): generated.number_format(dtype) for dtype in _types(subject)},
        "ops": sorted({str(case.op) for case in cases}),
        "result": str(cases[0].result),
        "flipped": uses["flip"],
        "fused": uses["bias"],
        "relu": uses["relu"],
        "blended": any(case.beta for case in cases),
        "quantized": any(case.is_quantized for case in cases),
        "vectors": any(library.sizes(case).lanes for case in cases),
        "gaps": any(each.has_gaps for case in cases for each in case.placements.values()),
        "lists": most_terms is None,
        "guard": GUARD_BYTES if finding.environment.on_gpu else GUARD,
        "fence": FENCE,
        "passed": f"every {'sampled ' * sampled}element is {right}, and nothing else was written",
        "on_gpu": finding.environment.on_gpu,
        "launches": subject.launches,
        "repeats": subject.launches > 1 or bool(subject.history),
        "alarm": subject.hang_seconds if verdict is Verdict.HANG else 0,
        "abort_excused": library.aborts_if_incomplete and finding.run.cause.signal != signal.SIGABRT,
        "refusal_fails": verdict is Verdict.ERROR,
    }


def _fields(case: Case, library: Reproducer, subject: Subject, lists: bool) -> Fields:
    """The call's arguments."""
    sizes = library.sizes(case)
    fields: Fields = {str(role): Record("Tensor", {}) for role in Role}
    for role in (*case.inputs, case.result):
        placement = case.placements[role]
        tensor: Fields = {"shape": sizes.shapes[role], "strides": sizes.strides[role]}
        tensor["code"] = library.type_code(placement.dtype)
        tensor["guard"] = Name(f"0x{guard_word(case, role):04X}")
        if lists:
            tensor["data"] = listed.contents(case, role, sizes, subject.finding.environment.on_gpu)
        else:
            tensor |= generated.contents(case, role)
        if role in sizes.lanes:
            tensor |= {"offset": 0, "lanes": sizes.lanes[role]}
        elif placement.offset_bytes:
            tensor["offset"] = placement.offset_bytes
        fields[role] = Record("Tensor", tensor, named=False)
    fields |= {name: getattr(sizes, name) for name in ("stride", "dilation", "pad_before", "pad_after")}
    fields |= {"op": case.op, "result": case.result}
    fields |= {"groups": case.groups, "alpha": case.alpha, "beta": case.beta}
    fields |= {"flip": case.mode is Mode.CONV, "relu": case.fuse is Fuse.BIAS_RELU}
    if not lists or any(each.is_quantized for each in subject.cases):
        fields |= {name: getattr(case, name) for name in (*SCALES, *ZEROS)}
        fields |= {name: list(fields[name]) for name in PER_CHANNEL}
    return fields | library.fields(case, subject.cases)


def _check(pinned: PinnedCase, subject: Subject, library: Reproducer, most_terms: int | None) -> Fields:
    """What the result is judged by."""
    if most_terms is None:
        return {"expected": listed.expected(pinned.case, library.sizes(pinned.case))}
    step = generated.sample_step(pinned.case, most_terms)
    start = _first_wrong(subject) if step > 1 and pinned == subject.fault else 0
    varies = subject.finding.run.verdict is Verdict.NONDETERMINISTIC
    promised = {"bound": generated.bound(pinned), "same_bits": varies and not pinned.traits.nondeterministic}
    return promised | {"sample_start": start, "sample_step": step}


def _first_wrong(subject: Subject) -> int:
    """The flat index of an element that was seen to be wrong, so that samples can't miss the fault."""
    evidence, case = subject.finding.run.evidence, subject.fault.case
    index = evidence.first.index if evidence and evidence.first else ()
    shape = case.placements[case.result].shape
    return sum(at * math.prod(shape[axis + 1 :]) for axis, at in enumerate(index)) % math.prod(shape)


def _assignments(constants: Mapping[str, int]) -> Iterator[str]:
    """Statements that define these, several to a line."""
    names: list[str] = []
    for name in [*constants, None]:
        if names and (name is None or len(", ".join([*names, name])) + 6 * len(names) > WIDTH):
            yield f"{', '.join(names)} = {', '.join(str(constants[each]) for each in names)}"
            names = []
        names += filter(None, [name])
