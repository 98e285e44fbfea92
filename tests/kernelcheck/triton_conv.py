"""A 2-D convolution in Triton, as an implicit matrix product, and copies of it with one fault each."""

import functools

import torch
import triton
import triton.language as tl

CONFIGURATIONS = [
    triton.Config({"BLOCK_M": 64, "BLOCK_N": 32}, num_warps=4),
    triton.Config({"BLOCK_M": 128, "BLOCK_N": 16}, num_warps=4),
    triton.Config({"BLOCK_M": 32, "BLOCK_N": 64}, num_warps=2),
]
SIZES = "n c h w k p q r s sh sw ph pw dh dw xn xc xh xw wk wc wr ws".split()  # noqa: SIM905


# fmt: off
@triton.autotune(CONFIGURATIONS, key=["c", "k"])
@triton.jit(do_not_specialize=SIZES)
def _convolve(
    x, weight, bias, y, n, c, h, w, k, p, q, r, s, sh, sw, ph, pw, dh, dw, xn, xc, xh, xw, wk, wc, wr, ws,
    FAULT: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr,
):
    # fmt: on
    tiles = tl.cdiv(k, BLOCK_N)
    places = (tl.program_id(0) // tiles).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)
    filters = (tl.program_id(0) % tiles).to(tl.int64) * BLOCK_N + tl.arange(0, BLOCK_N)
    image, row, column = places // q // p, places // q % p, places % q
    sums = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, c * r * s, 16):
        terms = (start + tl.arange(0, 16)).to(tl.int64)
        channel, down, across = terms // (r * s), terms // s % r, terms % s
        top = row[:, None] * sh - ph + down[None, :] * dh
        left = column[:, None] * sw - pw + across[None, :] * dw
        inside = (image[:, None] < n) & (channel[None, :] < c) & (top >= 0) & (top < h) & (left >= 0)
        if FAULT != "load":
            inside = inside & (left < w)
        at = image[:, None] * xn + channel[None, :] * xc + top * xh + left * xw
        if FAULT == "offset":
            at = at.to(tl.int32)
        taps = filters[None, :] * wk + (channel * wc + down * wr + across * ws)[:, None]
        is_tap = (channel[:, None] < c) & (filters[None, :] < k)
        sums += tl.dot(tl.load(x + at, inside, 0.0), tl.load(weight + taps, is_tap, 0.0))
    width: tl.constexpr = 32 if FAULT == "configuration" else BLOCK_N
    sums += tl.load(bias + filters, (filters < k) & (tl.arange(0, BLOCK_N) < width), 0.0)[None, :]
    is_result = filters[None, :] < k
    if FAULT != "store":
        is_result = is_result & (image[:, None] < n)
    at = ((image[:, None] * k + filters[None, :]) * p + row[:, None]) * q + column[:, None]
    tl.store(y + at, sums, is_result)


def conv2d(input, weight, bias=None, stride=(1, 1), padding=(0, 0), dilation=(1, 1), *, fault=""):
    (n, c, h, w), (k, _, r, s) = input.shape, weight.shape
    axes = zip((h, w), (r, s), stride, padding, dilation, strict=True)
    p, q = ((size + 2 * pad - (taps - 1) * gap - 1) // step + 1 for size, taps, step, pad, gap in axes)
    y = torch.empty((n, k, p, q), dtype=input.dtype, device=input.device)
    bias = input.new_zeros(k) if bias is None else bias
    sizes = (n, c, h, w, k, p, q, r, s, *stride, *padding, *dilation, *input.stride(), *weight.stride())

    def grid(meta):
        return (triton.cdiv(n * p * q, meta["BLOCK_M"]) * triton.cdiv(k, meta["BLOCK_N"]),)

    _convolve[grid](input, weight, bias, y, *sizes, FAULT=fault)
    return y


reads_without_a_mask = functools.partial(conv2d, fault="load")
writes_without_a_mask = functools.partial(conv2d, fault="store")
has_a_32_bit_offset = functools.partial(conv2d, fault="offset")
fails_in_one_configuration = functools.partial(conv2d, fault="configuration")
