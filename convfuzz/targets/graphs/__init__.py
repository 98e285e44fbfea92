"""What the runtimes of ONNX files share: a case as a graph, in each way that ONNX can state it.

docs/targets.md explains the plans' names. Both runtimes get the same graphs, and a case gets each spelling
that gives just its padding. `check` tries each setting alone on `pads`, and a campaign also samples their
combinations. The minimizer drops the settings that a fault doesn't need.

Alpha, beta and ReLU are Mul, Add and Relu nodes, and a layout other than nchw is a Transpose at each end.
The integer operators take these cases:

- `qdq`: fwd and dgrad into i8 or u8, or into f32 if all scales are powers of two.
- `qlinearconv`: fwd into i8 or u8, with no bias or one of btype=i32.
- `convinteger`: fwd into i32; or into f32, with the Cast, Mul and Add that dynamic quantization writes.

A device other than the CPU gets the bound of a transform and of 16-bit operands wherever it might use them.
"""
