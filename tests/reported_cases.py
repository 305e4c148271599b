# ruff: noqa: E501
"""Small gradients that other libraries' users reported wrong, failing or slow, with the right values.

`fn(xp, *args)` returns a real scalar and leaves `args` unchanged. `expected_grads` is the gradient
for `args[0]`, in its shape and dtype; for complex input it is dL/dRe + 1j * dL/dIm.
The values were confirmed by central differences. Kinks and ties were confirmed with PyTorch.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

FD = "finite differences"
TORCH = "PyTorch 2.13 (kink or tie)"


@dataclass(frozen=True)
class Case:
    name: str
    source_url: str
    kind: str
    fn: Callable
    args: tuple
    expected_grads: np.ndarray
    checked_by: str = FD
    report: str = ""  # what the source reports, in our words
    convention: str = ""  # set where PyTorch and JAX disagree on a convention
    note: str = ""  # what to assert besides the value, and other caveats
    expected_hessian: np.ndarray | None = None


def A(v, dtype=np.float64):
    return np.array(v, dtype=dtype)


def ints(v):
    return np.array(v, dtype=np.int32)


# ---- functions that need more than one line


def scatter_product(xp, x, seg):
    out = xp.ones(2, dtype=x.dtype)
    xp.multiply.at(out, seg, x)
    return xp.sum(out)


def shifted_segment_sums(xp, x, seg, n):
    top = xp.full((n,), -np.inf, dtype=x.dtype)
    xp.maximum.at(top, seg, x)
    e = xp.exp(x - top[seg])
    total = xp.zeros(n, dtype=x.dtype)
    xp.add.at(total, seg, e)
    return top, e, total


def segment_softmax(xp, x, seg, w):
    _, e, total = shifted_segment_sums(xp, x, seg, 3)
    return xp.sum(w * e / total[seg])


def segment_logsumexp(xp, x, seg, used):
    top, _, total = shifted_segment_sums(xp, x, seg, 4)
    return xp.sum((top + xp.log(total))[used])


def scatter_max(xp, x, seg, w):
    top = xp.full((2,), -np.inf, dtype=x.dtype)
    xp.maximum.at(top, seg, x)
    return xp.sum(w * top)


def assign_with_repeats(xp, x, idx, w):
    out = xp.zeros(3, dtype=x.dtype)
    out[idx] = x
    return xp.sum(w * out)


def match_by_argmin(xp, pred, target):
    cost = (pred[:, None] - target[None, :]) ** 2
    chosen = xp.argmin(cost, axis=0)
    wanted = xp.zeros(3, dtype=pred.dtype)
    wanted[chosen] = target
    return xp.sum((pred - wanted) ** 2)


def paste_block(xp, x, w):
    canvas = xp.zeros((2, 3), dtype=x.dtype)
    canvas[:, 1:] = x
    return xp.sum(w * canvas)


def running_product(xp, x):
    state = xp.ones(4, dtype=x.dtype)
    for t in range(3):
        state[t + 1] = state[t] * x[t]
    return xp.sum(state)


def write_through_view(xp, x):
    grid = x * 1.0
    row, column = grid[0], grid[:, 1]
    row *= 3.0
    return xp.sum(column * column)


def reuse_scratch(xp, x):
    scratch, total = xp.zeros(2, dtype=x.dtype), 0.0
    for k in (1.0, 2.0, 4.0):
        scratch[:] = k
        total = total + xp.sum(scratch * x)
    return total


def scatter_broadcast(xp, x, rows, w):
    out = xp.zeros((3, 2), dtype=x.dtype)
    xp.add.at(out, rows, x)
    return xp.sum(w * out)


def long_chain(xp, x, sign):
    for _ in range(50_001):
        x = sign * x + 0.5
    return xp.sum(x)


def many_reads(xp, x):
    total = 0.0
    for k in range(200):
        total = total + k * xp.mean(x)
    return total


def horner(xp, coeffs, t):
    acc = 0.0
    for i in range(coeffs.shape[0]):
        acc = acc * t + coeffs[i]
    return acc


def untraced_buffer(xp, x):
    out = np.zeros(2)  # deliberately plain NumPy, whatever xp is
    out[0] = x[0] * x[1]
    out[1] = 5.0 * x[1]
    return out[0] + out[1]


GH = "https://github.com/"

CASES = [
    # ---- scalar indexing, wrong device or array type
    Case(
        "sum_of_matvec",
        GH + "FluxML/Zygote.jl/issues/261",
        "device",
        lambda xp, m, v: xp.sum(m @ v),
        (A([[1, 0, 2], [3, 1, 1]]), A([2, -1, 4])),
        A([[2, -1, 4], [2, -1, 4]]),
        report="The lazy constant cotangent of sum reached a GPU matmul and forced element-by-element reads.",
        note="The gradient must be a dense, writable array of the input's type.",
    ),
    Case(
        "trace_plus_dense_term",
        GH + "FluxML/Zygote.jl/pull/1651",
        "device",
        lambda xp, m: 3.0 * xp.trace(m) + xp.sum(m * m),
        (A([[1, 2], [3, 4]]),),
        A([[5, 4], [6, 11]]),
        report="The trace cotangent was a host-side diagonal; adding it to a GPU cotangent scalar-indexed (this PR is the fix).",
    ),
    Case(
        "masked_minimum",
        GH + "FluxML/Zygote.jl/issues/1305",
        "device",
        lambda xp, x, keep: xp.min(x[keep]),
        (A([4, 1, 3, 2]), A([1, 0, 1, 1], bool)),
        A([0, 0, 0, 1]),
        report="A user copied to the host to apply a mask, and the cotangent never went back to the GPU.",
        note="x[mask] reads the host on CuPy and is unsupported on MLX; an error suggesting where() is acceptable there.",
    ),
    # ---- dtype
    Case(
        "float32_times_float64",
        GH + "denizyuret/AutoGrad.jl/issues/69",
        "dtype",
        lambda xp, x, c: xp.sum(c * x),
        (A([1, 2], np.float32), A([0.25, -3])),
        A([0.25, -3], np.float32),
        report="A float64 constant in the loss gave float32 parameters a float64 gradient.",
        note="The value is float64; the gradient must be float32.",
    ),
    # ---- NaN gradients
    Case(
        "where_hides_sqrt",
        GH + "jax-ml/jax/issues/5798",
        "nan",
        lambda xp, x: xp.sum(xp.where(x > 2.0, xp.sqrt(x), 3.0 * x)),
        (A([0, -1, 16]),),
        A([3, 3, 0.125]),
        report="A singular branch that where did not select still made the gradient NaN.",
        note="Smooth here, yet PyTorch and JAX both give NaN.",
    ),
    Case(
        "where_hides_broadcast_sqrt",
        GH + "jax-ml/jax/issues/5798",
        "nan",
        lambda xp, b, a: xp.sum(xp.where(b > 0, a * xp.sqrt(b), 0.0)),
        (A([[-1], [4]]), A([[1, 2, 3], [4, 5, 7]])),
        A([[0], [4]]),
        report="A variant of the above, in which the singular operand is broadcast before the select.",
    ),
    Case(
        "where_hides_entropy",
        GH + "jax-ml/jax/issues/5798",
        "nan",
        lambda xp, p: xp.sum(xp.where(p > 0, p * xp.log(p), 0.0)),
        (A([-1, 1, np.e]),),
        A([0, 1, 2]),
        expected_hessian=np.diag([0, 1, 1 / np.e]),
        report="A variant of the above, in which two masked cotangents meet, also at second order.",
    ),
    Case(
        "squared_norm_of_zero_row",
        GH + "HIPS/autograd/issues/617",
        "nan",
        lambda xp, x: xp.sum(xp.linalg.norm(x, axis=1) ** 2),
        (A([[0, 0], [3, 4]]),),
        A([[0, 0], [6, 8]]),
        report="The squared norm is smooth at zero but its gradient came back NaN.",
        convention="Follows from the gradient of norm at 0: PyTorch 0, JAX NaN.",
    ),
    Case(
        "polynomial_at_zero",
        GH + "jax-ml/jax/issues/12409",
        "nan",
        lambda xp, x, k, c: xp.sum(c * x[:, None] ** k),
        (A([0, 2]), A([0, 1, 2]), A([5, 3, 1])),
        A([3, 7]),
        report="Raising zero to an array exponent of zero gave a NaN gradient.",
        convention="With float exponents PyTorch gives 3 at x = 0 and JAX gives NaN.",
    ),
    Case(
        "logaddexp_of_blocked_paths",
        GH + "jax-ml/jax/issues/6811",
        "nan",
        lambda xp, x, m: xp.logaddexp(xp.logaddexp(x[0] + m[0], x[1] + m[1]), x[2]),
        (A([1, 2, 3]), A([-np.inf, -np.inf])),
        A([0, 0, 1]),
        report="In log-space dynamic programs, a logsumexp whose inputs are all -inf makes the gradient NaN.",
    ),
    Case(
        "std_of_constant_row",
        GH + "pytorch/pytorch/issues/4320",
        "nan",
        lambda xp, x: xp.sum(xp.std(x, axis=1)),
        (A([[2, 2], [1, 3]]),),
        A([[0, 0], [-0.5, 0.5]]),
        TORCH,
        report="The standard deviation of constant data had a NaN gradient; zero was chosen instead.",
        convention="On the constant row PyTorch gives 0 and JAX gives NaN.",
    ),
    Case(
        "scatter_product_with_zero",
        GH + "rusty1s/pytorch_scatter/issues/189",
        "nan",
        scatter_product,
        (A([0, 3, 2, 5]), ints([0, 0, 1, 1])),
        A([3, 0, 5, 2]),
        report="A multiplying scatter had a NaN gradient when one message was zero.",
        note="CuPy has no multiply.at.",
    ),
    Case(
        "segment_softmax_large_scores",
        GH + "pyg-team/pytorch_geometric/issues/53",
        "nan",
        segment_softmax,
        (A([800, 800 + np.log(3), -800, -800]), ints([0, 0, 2, 2]), A([4, 0, 2, 6])),
        A([0.75, -0.75, -1, 1]),
        report="GAT attention overflowed to NaN because each segment's maximum was not subtracted.",
        note="Segment 1 is empty and segment 2 ties; a single global maximum would underflow.",
    ),
    # ---- ties and kinks
    Case(
        "scatter_max_three_way_tie",
        GH + "rusty1s/pytorch_scatter/issues/399",
        "ties",
        scatter_max,
        (A([3, 3, 1, 3, 5]), ints([0, 0, 0, 0, 1]), A([6, 10])),
        A([2, 2, 0, 2, 10]),
        TORCH,
        report="Asked who gets the gradient at a tie: one winner in torch_scatter, unlike amax, which shares it.",
        note="PyTorch scatter_reduce and JAX share evenly; MLX gives each tied input all of it.",
    ),
    Case(
        "maximum_at_equality",
        GH + "pytorch/pytorch/issues/56734",
        "ties",
        lambda xp, x, y: xp.sum(xp.maximum(x, y)),
        (A([1, 2, 3]), A([2, 2, 2])),
        A([0, 0.5, 1]),
        TORCH,
        report="Elementwise max did not share the gradient between equal arguments as the reduction does.",
    ),
    Case(
        "clip_on_the_bounds",
        GH + "pytorch/pytorch/issues/7002",
        "ties",
        lambda xp, x: xp.sum(xp.clip(x, -1.0, 2.0)),
        (A([-3, -1, 0, 2]),),
        A([0, 1, 1, 1]),
        TORCH,
        report="Values exactly on a clamp bound lost their gradient.",
        convention="On a bound PyTorch 2.13 gives 1 and JAX 0.5. PyTorch's value is disputed (its issue 184574).",
    ),
    Case(
        "abs_at_zero",
        GH + "jax-ml/jax/issues/37820",
        "ties",
        lambda xp, x: xp.sum(xp.abs(x)),
        (A([-2, 0, 3]),),
        A([-1, 0, 1]),
        TORCH,
        report="The gradient of abs at zero is 1 although sign(0) is 0.",
        convention="At 0 PyTorch gives 0 and JAX gives 1.",
    ),
    # ---- repeated and computed indices
    Case(
        "gather_with_repeats",
        GH + "FluxML/Zygote.jl/issues/821",
        "repeated-index",
        lambda xp, x, idx, w: xp.sum(w * x[idx]),
        (A([5, 6, 7]), ints([2, 0, 2, -1]), A([1, 10, 100, 1000])),
        A([10, 0, 1101]),
        report="On the GPU, contributions to a repeated index overwrote each other instead of adding up.",
        note="2 and -1 name the same slot.",
    ),
    Case(
        "assign_with_repeats",
        GH + "pytorch/pytorch/issues/146299",
        "repeated-index",
        assign_with_repeats,
        (A([1, 2, 3]), ints([1, 1, 0]), A([10, 20, 30])),
        A([0, 20, 10]),
        report="Values overwritten by a later duplicate index still receive gradient; closed as undefined behaviour.",
        convention="JAX credits only the last write, as NumPy's value implies; PyTorch credits both: [20, 20, 10].",
        note="CuPy and MLX leave the winner undefined, so the forward pass must choose it.",
    ),
    Case(
        "match_by_argmin",
        GH + "ml-explore/mlx/issues/1439",
        "integer-index",
        match_by_argmin,
        (A([1, 5, 9]), A([8, 2.5])),
        A([-3, 10, 2]),
        report="A matching loss that scatters at argmin positions failed by trying to differentiate the indices.",
    ),
    # ---- mutation and views
    Case(
        "paste_block",
        GH + "HIPS/autograd/issues/58",
        "mutation",
        paste_block,
        (A([[1, 2], [3, 4]]), A([[1, 2, 3], [4, 5, 6]])),
        A([[2, 3], [5, 6]]),
        report="Writing a differentiated block into a zero matrix fails with a float-conversion error.",
    ),
    Case(
        "recurrence_in_one_buffer",
        GH + "pytorch/pytorch/issues/36470",
        "mutation",
        running_product,
        (A([2, 3, 4]),),
        A([16, 10, 6]),
        report="Filling a buffer step by step from its own earlier entries was rejected as an in-place modification.",
    ),
    Case(
        "write_through_view",
        GH + "pytorch/pytorch/issues/3313",
        "view-aliasing",
        write_through_view,
        (A([[1, 2], [3, 4]]),),
        A([[0, 36], [0, 8]]),
        report="In-place changes to a view were refused while other arrays shared its memory.",
        note="NumPy semantics. Raw MLX slices are copies, so the function itself differs there: [[0, 4], [0, 8]].",
    ),
    Case(
        "constant_changed_after_use",
        GH + "FluxML/Zygote.jl/issues/1228",
        "mutation",
        reuse_scratch,
        (A([1, -2]),),
        A([7, 7]),
        report="A maintainer explains that changing an array a pullback captured makes the gradient silently wrong.",
        note="The mutated array is a constant, so a tracer never sees the write. Keeping a reference gives [12, 12].",
    ),
    # ---- broadcasting
    Case(
        "einsum_reads_diagonal",
        GH + "HIPS/autograd/issues/510",
        "broadcast",
        lambda xp, m, v: xp.einsum("kk,k->", m, v),
        (A([[1, 2], [3, 4]]), A([5, 7])),
        A([[5, 0], [0, 7]]),
        report="A subscript repeated within one operand made the backward einsum invalid.",
    ),
    Case(
        "matmul_shared_over_batch",
        GH + "HIPS/autograd/issues/112",
        "broadcast",
        lambda xp, m, batch: xp.sum(batch @ m),
        (A([[1, 2], [3, 4]]), A([[[1, 2]], [[10, 20]], [[100, 200]]])),
        A([[111, 111], [222, 222]]),
        report="A batched matrix product with one unbatched operand, written as einsum, failed its gradient check.",
    ),
    Case(
        "scatter_broadcasts_value",
        GH + "pytorch/pytorch/issues/27614",
        "broadcast",
        scatter_broadcast,
        (A([[1], [2], [3]]), ints([2, 0, 2]), A([[1, 2], [3, 4], [5, 6]])),
        A([[11], [3], [11]]),
        report="scatter_add accepted unequal index and source shapes going forward, then failed going backward.",
        note="NumPy's analogue: here the value, not the index, has the length-one axis.",
    ),
    # ---- empty arrays and segments
    Case(
        "logsumexp_with_empty_segments",
        GH + "rusty1s/pytorch_scatter/issues/368",
        "empty",
        segment_logsumexp,
        (A([0, np.log(4), 7]), ints([1, 1, 3]), ints([1, 3])),
        A([0.2, 0.8, 1]),
        report="Segment logsumexp wrote NaN into slots nothing was sent to; the first fix then broke backpropagation.",
    ),
    # ---- complex
    Case(
        "squared_modulus",
        GH + "jax-ml/jax/issues/9110",
        "complex",
        lambda xp, z: xp.sum(xp.abs(z) ** 2),
        (A([1 + 2j, -0.5j], np.complex128),),
        A([2 + 4j, -1j], np.complex128),
        report="JAX's complex gradient is the conjugate of PyTorch's, so plain gradient descent needs a conj.",
        convention="PyTorch gives 2z; JAX and autograd give its conjugate.",
    ),
    # ---- higher order
    Case(
        "hessian_of_norm",
        GH + "FluxML/Zygote.jl/issues/1348",
        "higher-order",
        lambda xp, x: xp.linalg.norm(x),
        (A([3, 4]),),
        A([0.6, 0.8]),
        expected_hessian=A([[0.128, -0.096], [-0.096, 0.072]]),
        report="Taking a Hessian of a GPU array triggered scalar indexing.",
        note="Basis vectors must be built on the device.",
    ),
    # ---- depth, memory, cost
    Case(
        "hundred_thousand_ops",
        GH + "pytorch/pytorch/issues/5534",
        "deep-graph",
        long_chain,
        (A([1, 2]), A([-1, 1])),
        A([-1, 1]),
        report="Merely freeing a graph tens of thousands of steps deep overflowed the stack.",
        note="Also drop the tape without running it backward.",
    ),
    Case(
        "many_reads_of_one_array",
        GH + "HIPS/autograd/issues/103",
        "memory",
        many_reads,
        (A([1, 2, 3, 4]),),
        A([4975, 4975, 4975, 4975]),
        report="Memory grew with each grad call, and with each use of one array in the backward pass.",
        note="With a large x, peak memory should not grow with the loop count, nor across calls with gc off.",
    ),
    Case(
        "index_in_a_loop",
        GH + "FluxML/Zygote.jl/issues/644",
        "quadratic",
        horner,
        (A([3, -1, 4, 1, 5]), A(2)),
        A([16, 8, 4, 2, 1]),
        report="Reading 10,000 elements one at a time made the gradient allocate 1.5 GiB.",
        note="With long coeffs, backward time and allocation should grow linearly.",
    ),
    # ---- aliasing of gradients
    Case(
        "two_inputs_one_cotangent",
        GH + "FluxML/Flux.jl/pull/2098",
        "grad-aliasing",
        lambda xp, x, y, w: xp.sum(w * (x + y)),
        (A([1, 2]), A([3, 4]), A([5, 6])),
        A([5, 6]),
        report="Optimisers mutated gradients that may be immutable or share memory (this PR adds a copy).",
        note="The gradients for x and y must not share memory with each other or with w.",
    ),
    # ---- unhelpful errors
    Case(
        "write_into_untraced_buffer",
        GH + "HIPS/autograd/issues/375",
        "errors",
        untraced_buffer,
        (A([2, 3]),),
        A([3, 7]),
        report="Storing a traced value in a NumPy array gives a message about sequences, not about assignment.",
        note="May raise, naming the assignment and the user's line; must never return zeros.",
    ),
]
