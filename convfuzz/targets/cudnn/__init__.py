"""Private: cuDNN, through its legacy and its backend C API. docs/targets.md explains the plans' names.

A backend plan's rank is its place in what heuristic modes A and then FALLBACK offer. A legacy plan's is its
place in the list of the `_v7` heuristics, or after that list.

A backend plan's bound follows its numerical notes. The legacy API has none, so there it follows the manual:
TF32 under every math type but `fma`, f16 under `tensor-op-convert`, and sums in the result's type for the
algorithms that add atomically (dgrad 0, wgrad 0 and 3). A legacy algorithm picks an engine for each case, and
so has the note `delegates`. The names of its kernels tell which engine that was.

cuDNN gives a fused graph its ConvBiasAct engines only if the convolution's alpha is 1 and its virtual output
has the compute type. So a fused case with another alpha, i8 or compute=f16 runs on two graphs: the plain one,
and one that is fitted to those engines (`biasact`), in which alpha moves to the operation that adds old y.

Every engine takes the four float types. The precompiled ones and the legacy API also take i8 or u8 into i8 or
f32, in fwd. Any other `out` runs on them only if `plan=` names them: engine 0 of 9.19 takes out=i32 and
returns garbage. The engines that compile take i8, fp8, 16 bits into f32 and a fused dgrad.

For a plan on vectors, convfuzz copies the tensors into vectors in the workspace, and copies y back. Each
group's channels and filters must be multiples of the vector's length. Hopper has only engine 0 for 32.

Two readings in `promises.py` are ours. cuDNN states the limit on scales for pointwise operations and for
ConvBiasAct, and we take it to hold for a lone convolution too. We take a packed leading dimension to rule out
a gap after the channels. Within the limits, any alignment that is a multiple of the element's size, any
engine by index and any advertised knob may be used, and a failure is a defect. Knob 3 (USE_TEX) is
advertised but deprecated, so a fault that needs it gets the least harm, unless cuDNN offers such a plan.
"""
