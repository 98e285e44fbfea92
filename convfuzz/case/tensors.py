"""Users' own tensors. A case names them by hash, as `data=file:HASH`, and this process holds them."""

import hashlib
import io
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from convfuzz.case.case import Case, shape_text
from convfuzz.case.formats import Array, numpy_type, rounded
from convfuzz.case.kinds import FP8, DataKind, DType, Role
from convfuzz.errors import UserError

_HELD: dict[str, dict[str, Array]] = {}


def digest_of(case: Case) -> str | None:
    """The hash of the tensors that `case` names, if it names any."""
    return case.data.partition(":")[2] if case.data_kind is DataKind.FILE else None


def is_held(digest: str) -> bool:
    return digest in _HELD


def adopt(case: Case, arrays: Mapping[str, Array]) -> Case:
    """`case` with `arrays` as its data. They are keyed x, w, y and bias, and rounded to their types."""
    kept = {}
    for role in case.reads:
        if role not in arrays:
            why = " (its old contents, since beta isn't 0)" if role is case.result else ""
            raise UserError(
                f"This {case.op} needs a tensor named {role}{why}, and got: {', '.join(arrays) or 'none'}."
            )
        # NumPy's files have no bf16 or fp8, and f32 holds every value of the narrower types.
        wide = np.float64 if case.placements[role].dtype in (DType.F64, DType.I32) else np.float32
        kept[str(role)] = conform(case, role, arrays[role]).astype(wide)
    return case.replace(data=f"file:{_hold(kept)}", density=None, seed=0)


def release(case: Case) -> None:
    """Lets go of the tensors that `case` names."""
    _HELD.pop(digest_of(case) or "", None)


def conform(case: Case, role: Role, array: Array) -> Array:
    """`array` as the tensor `role` of `case`, or an error that says why it can't be."""
    placement = case.placements[role]
    raw = array.dtype.type is np.void and not array.dtype.names  # What np.save makes of bf16 and fp8.
    if raw and array.itemsize == 2:
        array = array.view(numpy_type(DType.BF16))
    elif raw and array.itemsize == 1 and placement.dtype in FP8:
        array = array.view(numpy_type(placement.dtype))
    elif array.dtype.kind not in "fiubV" or array.dtype.type is np.void:
        raise UserError(f"{role} holds {array.dtype}, not real numbers.")
    if role is Role.BIAS and array.shape == (placement.size,):
        array = array.reshape(placement.shape)
    if array.shape != placement.shape:
        raise UserError(
            f"{role} has shape {shape_text(array.shape) or '()'}, but the case needs "
            f"{shape_text(placement.shape)}, in N, C, spatial order whatever the layout."
        )
    values = array.astype(np.float64)
    stored = rounded(values, placement.dtype)
    if placement.dtype.integer and not np.array_equal(stored, values):
        raise UserError(f"{role} holds values that its type, {placement.dtype}, can't.")
    return stored


def given(case: Case, role: Role) -> Array:
    arrays = held(case)
    if role not in arrays:
        raise UserError(f"The tensors of data={case.data} have no {role}, which this case needs.")
    return conform(case, role, arrays[role])


def held(case: Case) -> dict[str, Array]:
    arrays = _HELD.get(digest_of(case) or "")
    if arrays is None:
        raise UserError(f"The tensors of data={case.data} aren't here. Name their corpus with --corpus.")
    return arrays


def pack(case: Case) -> bytes:
    """The case's tensors as an .npz file."""
    file = io.BytesIO()
    np.savez_compressed(file, allow_pickle=False, **held(case))
    return file.getvalue()


def unpack(digest: str, packed: bytes) -> None:
    """Holds the tensors that `pack` made, once their hash is seen to be `digest`."""
    name = f"the stored tensors {digest}"
    if _hold(_load(io.BytesIO(packed), name)) != digest:
        raise UserError(f"The contents of {name} don't match their hash.")


def read_arrays(path: Path) -> dict[str, Array]:
    """The arrays in an .npz file by lower-case name, or the one in an .npy file under the file's name."""
    return {name.lower() or path.stem.lower(): array for name, array in _load(path, str(path)).items()}


def _load(source: Path | io.BytesIO, name: str) -> dict[str, Array]:
    try:
        loaded = np.load(source, allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": loaded}
        with loaded:
            if not all(member.endswith(".npy") for member in loaded.zip.namelist()):
                raise ValueError("another kind of zip file, such as PyTorch's")
            return {key: np.asarray(loaded[key]) for key in loaded.files}
    except OSError as error:
        raise UserError(f"Can't read {name}: {error.strerror or error}.") from None
    except Exception:  # On damaged bytes, NumPy passes on whatever Python's parser, zipfile or zlib raise.
        raise UserError(f"Can't read {name}: it is no whole .npy or .npz file of numbers.") from None


def _hold(arrays: dict[str, Array]) -> str:
    hasher = hashlib.sha256()
    for name in sorted(arrays):
        hasher.update(f"{name} {arrays[name].dtype.str} {arrays[name].shape}".encode())
        hasher.update(arrays[name].tobytes())
    digest = hasher.hexdigest()[:32]
    _HELD[digest] = arrays
    return digest
