"""A sitecustomize that plants the faults named in PLANT in PyTorch's CPU kernels, in the sandbox too."""

import importlib.machinery
import os
import sys

# Each gets the backward call's weight and mask. It says whether the weight's gradient comes out wrong.
WRONG_WEIGHT = {
    "weight": lambda w, mask: w.shape[-1] == 2,
    "joint": lambda w, mask: mask[1] and mask[2],
    "channels-last": lambda w, mask: w.shape[-1] == 2 and w.stride(1) == 1,
}


def plant(torch):
    faults, library = os.environ["PLANT"].split(), torch.library.Library("aten", "IMPL")
    sys.modules["planted"] = library  # Its kernels last as long as it does.

    def replace(name, spoil):
        real = torch.library.get_kernel(f"aten::{name}", "CPU")
        library.impl(name, lambda keys, *a: spoil(real.call_boxed(keys, *a), *a), "CPU", with_keyset=True)

    def backward(results, _dy, _x, w, *rest):
        (dx, dw, db), mask = results, rest[-1]
        if mask[1] and any(WRONG_WEIGHT[each](w, mask) for each in faults if each in WRONG_WEIGHT):
            dw = dw + 1
        return dx, dw, db * 0 if "bias" in faults and mask[2] else db

    replace("convolution_backward", backward)
    if "strides" in faults:
        replace("_convolution", lambda y, _x, w, *_: y + (w.stride(0) < w.stride(1)))
    if "operator" in faults:
        replace("slow_conv_dilated2d", lambda y, *_: y + 1)


class AfterTorch:
    def find_spec(self, name, path, target=None):
        spec = importlib.machinery.PathFinder.find_spec(name, path) if name == "torch" else None
        if spec:
            execute = spec.loader.exec_module
            spec.loader.exec_module = lambda module: (execute(module), plant(module))
        return spec


sys.meta_path.insert(sys.meta_path.index(importlib.machinery.PathFinder), AfterTorch())
