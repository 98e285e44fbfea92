"""The operators by which a program can call one backend of PyTorch directly. It doesn't import PyTorch."""

BACKENDS = {
    "_conv_depthwise2d": "CudaDepthwise2d",
    "_nnpack_spatial_convolution": "NnpackSpatial",
    "_slow_conv2d_backward": "Slow2d",
    "_slow_conv2d_forward": "Slow2d",
    "conv_depthwise3d": "CudaDepthwise3d",
    "cudnn_convolution": "Cudnn",
    "cudnn_convolution_transpose": "CudnnTranspose",
    "mkldnn_convolution": "Mkldnn",
    "slow_conv3d_forward": "Slow3d",
    "slow_conv_dilated2d": "SlowDilated2d",
    "slow_conv_dilated3d": "SlowDilated3d",
    "slow_conv_transpose2d": "SlowTranspose2d",
    "slow_conv_transpose3d": "SlowTranspose3d",
}
"""Each operator of `aten`, with its backend's name in PyTorch."""
BACKWARD = {"_slow_conv2d_forward": "_slow_conv2d_backward"}
"""Autograd gives the gradients of all other operators to `convolution_backward`."""


def is_backward(operator: str) -> bool:
    return operator.endswith("backward")


def is_transposed(operator: str) -> bool:
    return "transpose" in operator


def overload(operator: str) -> str:
    """The form of it that returns new tensors."""
    return "output_mask" if is_backward(operator) else "default"
