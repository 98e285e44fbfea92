"""The target of the campaign in `function/`: three faults, each in every pass."""

from convfuzz.targets.example import convolve


def conv(case, x, w, y):
    if case.mode == "conv" and case.beta:
        raise RuntimeError("no kernel flips and blends")
    convolve(case, x, w, y)
    if max(case.dilation) >= 3:
        {"fwd": y, "dgrad": x, "wgrad": w}[case.op][...] *= 2
    if case.groups % 3 == 0:
        (w if case.op != "wgrad" else x)[...] = 1
