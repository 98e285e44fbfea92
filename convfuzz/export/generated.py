"""A case for the code in `embedded/`, which makes its data, computes its reference and applies its bound."""

import math
import re
from pathlib import Path

import ml_dtypes
import numpy as np

from convfuzz.case import data, tensors
from convfuzz.case.case import Case
from convfuzz.case.formats import FORMATS, numpy_type, rounded
from convfuzz.case.kinds import DType, Op, Role
from convfuzz.export.embedded.bound import Bound
from convfuzz.export.embedded.data import Format
from convfuzz.export.literals import Expression, Record
from convfuzz.export.subject import PinnedCase
from convfuzz.oracle.bounds import Nonfinite, limits
from convfuzz.oracle.profile import profile
from convfuzz.targets.reproducer import Fields, Name

_EMBEDDED = Path(__file__).with_name("embedded")
# A file's first line, which says what it holds, and then the lines that tie it to other files.
_HEAD = re.compile(r'(?:"""|// )(.*?)\.(?:""")?\n(?:(?:import|from|#include|#pragma) .*\n|\n)*')
# A program on the host drops all of CUDA. One on a GPU keeps both loops, and so builds as C++ too.
_ON_HOST = re.compile(r"#ifdef \w+\n.*?#else\n(.*?)#endif\n", re.DOTALL)
# Beyond so many elements, the norm in an FFT's bound is taken at its largest instead of measured.
_MOST_MEASURED = 2**24


def embedded(on_gpu: bool, *names: str) -> str:
    """The text of these files of `embedded/`, to stand in one program."""
    mark = "#" if names[0].endswith(".py") else "//"
    texts = [(_EMBEDDED / name).read_text() for name in names]
    texts = texts if on_gpu else [_ON_HOST.sub(r"\1", text) for text in texts]
    return "\n".join(_HEAD.sub(rf"{mark} ---- \1\n\n", text, count=1) for text in texts)


def number_format(dtype: DType) -> Record:
    form, bits = FORMATS[dtype], (0, 0, False)
    if not dtype.integer:
        real = ml_dtypes.finfo(numpy_type(dtype))  # type: ignore[no-untyped-call]
        bits = (real.nexp, real.nmant, bool(np.isinf(rounded(np.array(np.inf), dtype))))
    ends = map(float, form.saturates or (-math.inf, math.inf))
    values = (form.itemsize, *bits, *ends, Name(f"0x{form.poison:X}"), form.signalling)
    return Record("Format", dict(zip(Format._fields, values, strict=True)), named=False)


def contents(case: Case, role: Role) -> Fields:
    """A tensor's format, and the source of its values."""
    source: Fields = {"kind": Name("POISON")}
    if role is not case.result or case.beta:
        recipe = data.recipe(case, role)
        source = {"kind": Name(recipe.source.name), "key": Name(f"0x{recipe.key:016X}")}
        source |= {"keep": recipe.keep} if recipe.keep < data.DENSE else {}
        source |= {"value": float(recipe.value)}
        if recipe.source is data.Source.GIVEN:
            name = tensor_file(case, role)
            load = f'np.load(os.path.join(sys.path[0], "{name}")).ravel()'
            source["given"] = Expression(load, f'stored("{name}", {case.placements[role].size})')
        source |= _placing(case, role)
    return {"format": Name(case.placements[role].dtype.upper()), "source": Record("Source", source)}


def _placing(case: Case, role: Role) -> Fields:
    """The unit and the zero points of a source that has any. Only the Python takes several of those."""
    unit, zeros = data.unit(case, role), data.zero_points(case, role)
    fields: Fields = {"unit": unit} if unit != 1 else {}
    fields |= {"zero": zeros} if any(zeros) else {}
    if any(zeros) and len(zeros) > 1:
        per_filter, taps = math.prod(case.w[1:]), math.prod(case.w[2:])
        of_dgrad = (per_filter * case.w[0] // case.groups, taps, case.w[1])
        fields["spans"] = of_dgrad if case.op is Op.DGRAD else (per_filter, 1, 1)
    return fields


def tensor_file(case: Case, role: Role) -> str:
    return f"{role}-{(tensors.digest_of(case) or '')[:8]}.npy"


def bound(pinned: PinnedCase) -> Record:
    case, (strict, _, rule), spread = pinned.case, limits(*pinned), profile(pinned.case)
    values = strict._asdict() | {"finite": spread.finite, "keeps_nan": rule is Nonfinite.KEPT}
    values["spreads_nan"] = rule is Nonfinite.ANYWHERE
    if strict.norm_weight:  # An FFT's error spreads over all elements alike.
        norm = _norm(case, case.factors[0], spread.a.peak) * _norm(case, case.factors[1], spread.b.peak)
        values["absolute"] += strict.norm_weight * float(np.fmin(norm, strict.norm_cap))
    return Record("Bound", {name: kind(values[name]) for name, kind in Bound.__annotations__.items()})


def reference_terms(case: Case) -> int:
    """How many terms the reference tries for the whole result, those in the padding included."""
    if case.op is Op.DGRAD:
        return math.prod(case.x) * math.prod(case.w[2:]) * case.w[0] // case.groups
    return case.work


def sample_step(case: Case, most_terms: int) -> int:
    """One element in so many is checked. It shares no factor with a size, so samples meet every index."""
    size = case.placements[case.result].size
    step = min(math.ceil(reference_terms(case) / most_terms), size)
    while math.gcd(step, size) > 1:
        step -= 1
    return step


def _norm(case: Case, role: Role, peak: float) -> float:
    if (size := case.placements[role].size) > _MOST_MEASURED:
        return math.sqrt(size)
    return float(np.linalg.norm(data.centred(case, role, data.tensor(case, role)) / peak))
