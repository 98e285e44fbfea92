"""A transposed convolution is a plain one with its input and output exchanged."""

from convfuzz.case.kinds import Op
from convfuzz.errors import InvalidCase

PASSES = {Op.FWD: Op.DGRAD, Op.DGRAD: Op.FWD, Op.WGRAD: Op.WGRAD}
"""For each pass of a transposed convolution, the plain convolution's pass that computes it."""


def grown_size(size: int, taps: int, stride: int, dilation: int, pad: int) -> int:
    """The length of a transposed convolution's output on one axis, before any output padding."""
    return (size - 1) * stride + (taps - 1) * dilation + 1 - 2 * pad


def padded_size(size: int, taps: int, stride: int, dilation: int, pad: int, output_padding: int) -> int:
    """The length with the output padding, which must be one that the plain convolution's stride drops."""
    if output_padding >= stride > 0:
        raise InvalidCase(
            f"A case can't have an output padding of {output_padding} with a stride of {stride}: "
            "it must be less than the stride."
        )
    return grown_size(size, taps, stride, dilation, pad) + output_padding
