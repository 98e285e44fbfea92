"""Functions with several unrelated faults. MENDED in the environment lists those that are mended."""

import ctypes
import os

from convfuzz.targets.example import convolve


def _has(fault):
    return fault not in os.environ.get("MENDED", "").split(",")


def _result(case, x, w, y):
    return {"fwd": y, "dgrad": x, "wgrad": w}[case.op]


def two_bugs(case, x, w, y):
    convolve(case, x, w, y)
    if case.dtype == "bf16" and case.op == "fwd" and _has("fwd"):
        y += 1
    if case.dtype == "bf16" and case.op == "wgrad":
        x[...] = 0


def six_faults(case, x, w, y):
    """Three have one trigger in three passes, and three more need a stride of 2 in one pass."""
    strided = case.op == "fwd" and case.stride[-1] == 2
    if strided and case.groups > 1:
        ctypes.string_at(0)
    convolve(case, x, w, y)
    if case.dilation[-1] >= 3:
        result = _result(case, x, w, y)
        result[...] = {"fwd": result + 1, "dgrad": result * 2, "wgrad": result - 3}[case.op]
    if strided and case.dtype == "f16":
        y += 1
    if strided and case.layout == "nhwc":
        y += 1


def alike_in_every_pass(case, x, w, y):
    convolve(case, x, w, y)
    if max(case.pad_before) >= 3 and _has(case.op):
        _result(case, x, w, y)[...] += 1


def one_fault_replaces_another(case, x, w, y):
    convolve(case, x, w, y)
    if max(case.pad_before) >= 3:
        (y if _has("first") else x)[...] += 1


def one_error_replaces_another(case, x, w, y):
    convolve(case, x, w, y)
    y[...] = y + 1 if _has("first") else 2 * y


def wide_padding_or_a_flip(case, x, w, y):
    convolve(case, x, w, y)
    if (max(case.pad_before) >= 3 and _has("padding")) or case.mode == "conv":
        y += 1


def fails_at_listed_channels(case, x, w, y):
    convolve(case, x, w, y)
    if case.w[1] % 10 == 1 and case.w[1] > 1 and _has(str(case.w[1])):
        y += 1


def half_mended(case, x, w, y):
    """The mend holds only for a single image."""
    convolve(case, x, w, y)
    if max(case.pad_before) >= 3 and (_has("padding") or case.x[0] > 1):
        y += 1


def drops_a_tail(case, x, w, y):
    if case.op == "fwd" and w.shape[1] > 8 and w.shape[1] % 8 == 7:
        w = w.copy()
        w[:, -1] = 0
    convolve(case, x, w, y)


def drops_a_partial_tile(case, x, w, y):
    """Long sums lose their last term, unless they fill whole tiles of 16."""
    terms = case.x[0] * y[0, 0].size
    if terms > 40 and terms % 16:
        y = y.copy()
        y[(-1, slice(None), *[-1] * case.rank)] = 0
    convolve(case, x, w, y)


def spares_round_channels(case, x, w, y):
    convolve(case, x, w, y)
    if case.w[1] > 128 and case.w[1] % 64:
        y += 1


def many_channels_in_one_column(case, x, w, y):
    convolve(case, x, w, y)
    if case.w[1] > 20 and case.x[0] * case.x[-1] == 1:
        y += 1


def dilated_groups(case, x, w, y):
    convolve(case, x, w, y)
    if case.groups > 1 and max(case.dilation) > 1:
        y[:, 0] += 1


def too_many_images_and_groups(case, x, w, y):
    if case.x[0] * case.groups > 255:
        raise RuntimeError("the grid is too large")
    convolve(case, x, w, y)


def large_result(case, x, w, y):
    convolve(case, x, w, y)
    if y.size > 512:
        y += 1


def large_image(case, x, w, y):
    convolve(case, x, w, y)
    if max(x[0].size, y[0].size) > 512:
        y += 1


def trades_off(case, x, w, y):
    convolve(case, x, w, y)
    if case.stride[-1] + case.dilation[-1] >= 11:
        y += 1


def crashes_in_three_ways(case, x, w, y):
    if case.mode == "conv" or case.beta or case.groups > 1:
        ctypes.string_at(0)
    convolve(case, x, w, y)


def changes_an_input_of_sevens(case, x, w, y):
    convolve(case, x, w, y)
    if (x == 7.25).all():
        x[...] = 0


_FIRST_RANKS = {}


def keeps_its_first_large_rank(case, x, w, y):
    """Chooses a kernel for heavy cases once for each type, though it fits only that case's rank."""
    convolve(case, x, w, y)
    if case.is_heavy and _FIRST_RANKS.setdefault(case.dtype, case.rank) != case.rank:
        _result(case, x, w, y)[...] += 1
