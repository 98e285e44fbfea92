"""Private: references, error bounds and verdicts. docs/internals/bounds.md derives the bounds.

One float64 reference serves all plans of a case. It gives each element's value, and the sum of the sizes of
its terms. There is one in NumPy and one in CUDA. The tests check them against each other, against SciPy, and
against ⟨y, fwd(x, w)⟩ = ⟨x, dgrad(y, w)⟩ = ⟨w, wgrad(x, y)⟩. −0 equals 0.

An element's check is *sharp* if it would notice that the convolution was left out. That is so if its bound
is below the convolution's value there, or below the smallest term that the data can make. A run passes only
if one in 16 of the elements with a non-zero term is sharp. With alpha=0, or with every window in the padding,
every element counts, and is sharp if its bound is below the largest term that the data could make. An element
that ReLU or the result's range clips is sharp only if it would come out otherwise without the convolution.

An element outside its bound is compared with a second bound, as if operands, sums and output all had 16 bits.
If that explains every wrong element, and the plan is exact on `ints` of the same shape, the run is
`imprecise`. A case on `ints` gets no second bound, unless its alpha or beta doesn't fit in 16 bits.

With beta=0 the result starts as a signalling NaN. Arithmetic changes that NaN's bits, so an unwritten element
can be told from one that was computed from garbage. Integers and e4m3 have no such value and start as a fixed
pattern. Their run is `unwritten` if one in 16 of the wrong elements still holds it.

Near the ends of a format's range, these are accepted. An element that may have any value isn't sharp.

- Any value, if the terms' sizes can reach the sum format's largest value, or the result the output format's,
  or if an input or a transform's intermediate value can exceed the operand format.
- Where the data makes the reference NaN or infinite: any value that isn't finite, on a plan that keeps NaN.
  Any value at all on other plans, or if the result's type saturates.
- Where the data holds a NaN or an infinity and the reference is finite: that value, or one that isn't finite,
  since a library may multiply padding by an infinity.
- Any value anywhere, if such data meets a ReLU, alpha=0, or a transform that doesn't promise to keep NaN.
- An infinity or a NaN where an fp8 result reaches the end of its range, since conversions differ.
"""
