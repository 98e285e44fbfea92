"""Private: the oneDNN target, on its C API. docs/targets.md explains the plans' names.

A plan's rank is its place in oneDNN's list of implementations, which is asked for once with each variant of
the layouts. Winograd's implementations are listed too, and get that bound. A campaign runs every dgrad as a
deconvolution too. One in integers or with a bias runs only so.

Each part of a case is given to oneDNN in this way:

- Views, offsets, padding and groups go to the convolution, or to the reorder for a tensor in format `any`.
- In a primitive's forward pass, alpha is the `eltwise_linear` post-op, or for integers part of the weights'
  scale. Beta is the `sum` post-op, and ReLU `eltwise_relu`.
- In its backward passes, alpha and beta are a reorder with a scale and a `sum`, after the convolution.
- The bias is the convolution's own, or a `binary_add` post-op if a float case has an alpha. oneDNN has an
  s32 bias, but adds it after the scales, so it can't stand for btype=i32.
- Scales and zero points are the attributes of those names.

Without VNNI, oneDNN halves and rounds i8 weights. The reorder doubles them and the convolution halves its
sums, which is exact up to ±64. Larger weights are unsupported on those plans. So is data in which two
products could sum past 32,767: u8, and i8 in a deconvolution that doesn't halve, which adds 128 to its input.

The scratchpad is in user mode, and is poisoned. `workspace.py` says where it and the reordered tensors lie.
"""
