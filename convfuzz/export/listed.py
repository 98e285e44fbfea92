"""A small exact case as lists of numbers: its tensors as they lie in memory, and its expected result."""

import math

import numpy as np

from convfuzz.case import data
from convfuzz.case.case import Case
from convfuzz.case.formats import FORMATS, Array, numpy_type
from convfuzz.case.kinds import DataKind, DType, Role
from convfuzz.export.literals import Expression, cpp, python
from convfuzz.export.subject import Subject
from convfuzz.oracle.compare import Expectation
from convfuzz.records.run import Verdict
from convfuzz.targets.geometry import Geometry

# Of a case's tensors together, gaps included. More would take over a dozen lines, and crowd out the call.
MOST_LISTED = 400
# What a result's gaps hold: a number in every type, since a NaN would hide a stray sum.
_IN_FLOAT_GAPS, _IN_INTEGER_GAPS = 2**-6, 90
_NATIVE = {"f32": "float", "f64": "double", "i8": "int8_t", "u8": "uint8_t", "i32": "int32_t"}
_ON_HOST = {"f16": "_Float16", "bf16": "bfloat16"}
_ON_GPU = {"f16": "__half", "bf16": "__nv_bfloat16", "e4m3": "__nv_fp8_e4m3", "e5m2": "__nv_fp8_e5m2"}


def cpp_types(on_gpu: bool) -> dict[str, str]:
    return _NATIVE | (_ON_GPU if on_gpu else _ON_HOST)


def is_narrow(dtype: DType) -> bool:
    """Whether C++ makes it, and reads it, only by way of a float."""
    return dtype not in _NATIVE


def can_list(subject: Subject) -> bool:
    for case, _ in subject.judged:
        used = [case.placements[role] for role in (*case.inputs, case.result)]
        elements = sum(each.span for each in used)
        if case.data_kind is DataKind.FILE or elements > MOST_LISTED:
            return False
    varies = subject.finding.run.verdict is Verdict.NONDETERMINISTIC
    return all(each.is_exact for each in subject.judged) and not subject.history and not varies


def contents(case: Case, role: Role, sizes: Geometry, on_gpu: bool) -> Expression:
    """A tensor's memory before the call."""
    placement = case.placements[role]
    name, cpp_type = FORMATS[placement.dtype].numpy, cpp_types(on_gpu).get(placement.dtype)
    poison, is_read = _poison(placement.dtype), role is not case.result or case.beta
    elements = data.tensor(case, role) if is_read else np.full(placement.shape, poison)
    values = _laid_out(elements, role, sizes, _in_gaps(case) if role is case.result else poison)
    if is_read or placement.has_gaps:
        return Expression(f'np.array({python(values)}, "{name}")', f"as<{cpp_type}>({cpp(values)})")
    return Expression(
        f'np.full({len(values)}, {python(poison)}, "{name}")',
        f"as<{cpp_type}>(std::vector<double>({len(values)}, {cpp(poison)}))",
    )


def expected(case: Case, sizes: Geometry) -> list[float]:
    """The result's memory after the call."""
    return _laid_out(Expectation(case).expected, case.result, sizes, _in_gaps(case))


def _in_gaps(case: Case) -> float:
    return _IN_INTEGER_GAPS if case.out.integer else _IN_FLOAT_GAPS


def _poison(dtype: DType) -> float:
    """What an input's gaps hold, and a result before the call."""
    if not dtype.integer:
        return math.nan
    return int(np.array(FORMATS[dtype].poison, f"u{dtype.itemsize}").view(numpy_type(dtype)))


def _laid_out(values: Array, role: Role, sizes: Geometry, filler: float) -> list[float]:
    index, lanes = np.indices(sizes.shapes[role]), sizes.lanes.get(role, 1)
    index[1], lane = np.divmod(index[1], lanes)
    places = np.tensordot(sizes.strides[role], index, 1) * lanes + lane
    memory = np.full(places.max() + 1, filler, np.float64)
    memory[places] = values.astype(np.float64).reshape(places.shape)
    return [int(each) if each.is_integer() and abs(each) < 2**53 else each for each in memory.tolist()]
