# Generated from rules/src/factorisations.jl, do not edit.

from devicerules.core.primitive import Operation as Rule
from devicerules.core.primitive import Value, op


def _folded(a: Value) -> Value:
    return op.where(op.offsets(a) < 0, a + op.adjoint(a), op.where(op.offsets(a) == 0, op.real(a), 0))


def _folded_a(Δ: Value) -> Value:
    return op.where(op.offsets(Δ) < 0, Δ, op.where(op.offsets(Δ) == 0, op.real(Δ), op.adjoint(Δ)))


folded = Rule("folded", "linear", operands=("a",), value=_folded, pullbacks=(_folded_a,), kind="composite")


def _hermitian(a: Value) -> Value:
    return op.where(op.offsets(a) < 0, a, op.where(op.offsets(a) == 0, op.real(a), op.adjoint(a)))


def _hermitian_a(Δ: Value) -> Value:
    return op.folded(Δ)


hermitian = Rule(
    "hermitian",
    "linear",
    operands=("a",),
    value=_hermitian,
    pullbacks=(_hermitian_a,),
    kind="composite",
)


def _cholesky_a(Δ: Value, Ω: Value, a_like: Value) -> Value:
    half = op.where(op.offsets(Ω) == 0, 0.5, op.cast(op.offsets(Ω) < 0, a_like.dtype))
    left = op.solve_upper(op.adjoint(Ω), half * op.matmul(op.adjoint(Ω), Δ))
    return op.folded(op.adjoint(op.solve_upper(op.adjoint(Ω), op.adjoint(left))))


def _cholesky_a_forward(Δ: Value, Ω: Value, a_like: Value) -> Value:
    half = op.where(op.offsets(Ω) == 0, 0.5, op.cast(op.offsets(Ω) < 0, a_like.dtype))
    unit = Ω / op.entrysum(op.abs(Ω))
    return op.matmul(unit, half * op.solve_lower(unit, op.adjoint(op.solve_lower(Ω, op.hermitian(Δ)))))


cholesky = Rule(
    "cholesky",
    "general",
    operands=("a",),
    pullbacks=(_cholesky_a,),
    pushforwards=(_cholesky_a_forward,),
    kind="matrix",
)


def _qr_a(Δ: Value, Ω: Value) -> Value:
    q = op.upperblock(Ω)
    r = op.lowerblock(Ω)
    inner = op.matmul(r, op.adjoint(op.lowerblock(Δ))) - op.matmul(op.adjoint(op.upperblock(Δ)), q)
    outer = op.upperblock(Δ) + op.matmul(q, op.hermitian(inner))
    return op.copy(op.adjoint(op.solve_upper(r, op.adjoint(outer))))


def _qr_a_forward(Δ: Value, Ω: Value) -> Value:
    q = op.upperblock(Ω)
    r = op.lowerblock(Ω)
    size = op.entrysum(op.abs(r))
    unit = r / size
    scaled = op.solve_lower(op.adjoint(unit), op.adjoint(Δ))
    growth = op.adjoint(op.folded(op.matmul(scaled, q)))
    return op.stacked((op.adjoint(scaled) - op.matmul(q, growth)) / size, op.matmul(growth, unit))


qr = Rule(
    "qr",
    "general",
    operands=("a",),
    pullbacks=(_qr_a,),
    pushforwards=(_qr_a_forward,),
    kind="matrix",
    shape=lambda a, b: (*a[:-2], a[-2] + a[-1], a[-1]),
)


def _eigvalsh_a(Δ: Value, a: Value) -> Value:
    v = op.eigvecsh(a)
    return op.folded(op.matmul(v * Δ, op.adjoint(v)))


def _eigvalsh_a_forward(Δ: Value, a: Value) -> Value:
    v = op.eigvecsh(a)
    return op.real(op.columnsums(op.conj(v) * op.matmul(op.hermitian(Δ), v)))


eigvalsh = Rule(
    "eigvalsh",
    "general",
    operands=("a",),
    pullbacks=(_eigvalsh_a,),
    pushforwards=(_eigvalsh_a_forward,),
    kind="matrix",
    shape=lambda a, b: (*a[:-2], 1, a[-1]),
    dtype="real",
)


def _eigvecsh_a(Δ: Value, Ω: Value, a: Value) -> Value:
    values = op.eigvalsh(a)
    apart = op.offsets(Ω) != 0
    coupling = op.where(apart, 1 / op.where(apart, values - op.adjoint(values), 1), 0)
    return op.folded(op.matmul(Ω, op.matmul(coupling * op.matmul(op.adjoint(Ω), Δ), op.adjoint(Ω))))


def _eigvecsh_a_forward(Δ: Value, Ω: Value, a: Value) -> Value:
    values = op.eigvalsh(a)
    apart = op.offsets(Ω) != 0
    coupling = op.where(apart, 1 / op.where(apart, values - op.adjoint(values), 1), 0)
    return op.matmul(Ω, coupling * op.matmul(op.adjoint(Ω), op.matmul(op.hermitian(Δ), Ω)))


eigvecsh = Rule(
    "eigvecsh",
    "general",
    operands=("a",),
    pullbacks=(_eigvecsh_a,),
    pushforwards=(_eigvecsh_a_forward,),
    kind="matrix",
)


def _eigvecsh_upper_a(Δ: Value, Ω: Value, a: Value) -> Value:
    values = op.eigvalsh(a)
    apart = op.offsets(Ω) != 0
    coupling = op.where(apart, 1 / op.where(apart, values - op.adjoint(values), 1), 0)
    return op.folded(op.matmul(Ω, op.matmul(coupling * op.matmul(op.adjoint(Ω), Δ), op.adjoint(Ω))))


def _eigvecsh_upper_a_forward(Δ: Value, Ω: Value, a: Value) -> Value:
    values = op.eigvalsh(a)
    apart = op.offsets(Ω) != 0
    coupling = op.where(apart, 1 / op.where(apart, values - op.adjoint(values), 1), 0)
    return op.matmul(Ω, coupling * op.matmul(op.adjoint(Ω), op.matmul(op.hermitian(Δ), Ω)))


eigvecsh_upper = Rule(
    "eigvecsh_upper",
    "general",
    operands=("a",),
    pullbacks=(_eigvecsh_upper_a,),
    pushforwards=(_eigvecsh_upper_a_forward,),
    kind="matrix",
)


def _eigvals_a(Δ: Value, a: Value) -> Value:
    v = op.eigvecs(a)
    return op.matmul(op.adjoint(op.inv(v)) * Δ, op.adjoint(v))


def _eigvals_a_forward(Δ: Value, a: Value) -> Value:
    v = op.eigvecs(a)
    return op.columnsums(op.conj(op.adjoint(op.inv(v))) * op.matmul(Δ * complex(1.0, 0.0), v))


eigvals = Rule(
    "eigvals",
    "general",
    operands=("a",),
    pullbacks=(_eigvals_a,),
    pushforwards=(_eigvals_a_forward,),
    kind="matrix",
    shape=lambda a, b: (*a[:-2], 1, a[-1]),
    dtype="complex",
)


def _eigvecs_a(Δ: Value, Ω: Value, a: Value) -> Value:
    values = op.eigvals(a)
    apart = op.offsets(Ω) != 0
    coupling = op.where(apart, 1 / op.where(apart, values - op.conj(op.adjoint(values)), 1), 0)
    across = Δ - Ω * op.real(op.columnsums(op.conj(Ω) * Δ))
    inner = op.conj(coupling) * op.matmul(op.adjoint(Ω), across)
    return op.solve(op.adjoint(Ω), op.matmul(inner, op.adjoint(Ω)))


def _eigvecs_a_forward(Δ: Value, Ω: Value, a: Value) -> Value:
    values = op.eigvals(a)
    apart = op.offsets(Ω) != 0
    coupling = op.where(apart, 1 / op.where(apart, values - op.conj(op.adjoint(values)), 1), 0)
    moved = op.matmul(Ω, coupling * op.solve(Ω, op.matmul(Δ * complex(1.0, 0.0), Ω)))
    return moved - Ω * op.real(op.columnsums(op.conj(Ω) * moved))


eigvecs = Rule(
    "eigvecs",
    "general",
    operands=("a",),
    pullbacks=(_eigvecs_a,),
    pushforwards=(_eigvecs_a_forward,),
    kind="matrix",
    dtype="complex",
)


def _svdvals_a(Δ: Value, a: Value) -> Value:
    vectors = op.svdvecs(a)
    return op.matmul(op.upperblock(vectors) * Δ, op.adjoint(op.lowerblock(vectors)))


def _svdvals_a_forward(Δ: Value, a: Value) -> Value:
    vectors = op.svdvecs(a)
    return op.real(op.columnsums(op.conj(op.upperblock(vectors)) * op.matmul(Δ, op.lowerblock(vectors))))


svdvals = Rule(
    "svdvals",
    "general",
    operands=("a",),
    pullbacks=(_svdvals_a,),
    pushforwards=(_svdvals_a_forward,),
    kind="matrix",
    shape=lambda a, b: (*a[:-2], 1, a[-1]),
    dtype="real",
)


def _svdvecs_a(Δ: Value, Ω: Value, a: Value) -> Value:
    u = op.upperblock(Ω)
    v = op.lowerblock(Ω)
    s = op.svdvals(a)
    apart = op.offsets(v) != 0
    gaps = op.where(apart, 0.5 / op.where(apart, s - op.adjoint(s), 1), 0)
    sums = 0.5 / (s + op.adjoint(s))
    left = op.matmul(op.adjoint(u), op.upperblock(Δ))
    right = op.matmul(op.adjoint(v), op.lowerblock(Δ))
    alike = gaps * (left + right)
    opposed = sums * (left - right)
    inner = alike + op.adjoint(alike) + opposed - op.adjoint(opposed) - left / s
    return op.matmul(op.matmul(u, inner) + op.upperblock(Δ) / s, op.adjoint(v))


def _svdvecs_a_forward(Δ: Value, Ω: Value, a: Value) -> Value:
    u = op.upperblock(Ω)
    v = op.lowerblock(Ω)
    s = op.svdvals(a)
    apart = op.offsets(v) != 0
    gaps = op.where(apart, 0.5 / op.where(apart, s - op.adjoint(s), 1), 0)
    sums = 0.5 / (s + op.adjoint(s))
    core = op.matmul(op.adjoint(u), op.matmul(Δ, v))
    together = gaps * (core + op.adjoint(core))
    against = sums * (core - op.adjoint(core))
    outside = (op.matmul(Δ, v) - op.matmul(u, core)) / s
    return op.stacked(op.matmul(u, together + against) + outside, op.matmul(v, together - against))


svdvecs = Rule(
    "svdvecs",
    "general",
    operands=("a",),
    pullbacks=(_svdvecs_a,),
    pushforwards=(_svdvecs_a_forward,),
    kind="matrix",
    shape=lambda a, b: (*a[:-2], a[-2] + a[-1], a[-1]),
)


def _svdvecs_adjoint_a(Δ: Value, Ω: Value, a: Value) -> Value:
    u = op.upperblock(Ω)
    v = op.lowerblock(Ω)
    s = op.svdvals(a)
    apart = op.offsets(v) != 0
    gaps = op.where(apart, 0.5 / op.where(apart, s - op.adjoint(s), 1), 0)
    sums = 0.5 / (s + op.adjoint(s))
    left = op.matmul(op.adjoint(u), op.upperblock(Δ))
    right = op.matmul(op.adjoint(v), op.lowerblock(Δ))
    alike = gaps * (left + right)
    opposed = sums * (left - right)
    inner = alike + op.adjoint(alike) + opposed - op.adjoint(opposed) - left / s
    return op.matmul(op.matmul(u, inner) + op.upperblock(Δ) / s, op.adjoint(v))


def _svdvecs_adjoint_a_forward(Δ: Value, Ω: Value, a: Value) -> Value:
    u = op.upperblock(Ω)
    v = op.lowerblock(Ω)
    s = op.svdvals(a)
    apart = op.offsets(v) != 0
    gaps = op.where(apart, 0.5 / op.where(apart, s - op.adjoint(s), 1), 0)
    sums = 0.5 / (s + op.adjoint(s))
    core = op.matmul(op.adjoint(u), op.matmul(Δ, v))
    together = gaps * (core + op.adjoint(core))
    against = sums * (core - op.adjoint(core))
    outside = (op.matmul(Δ, v) - op.matmul(u, core)) / s
    return op.stacked(op.matmul(u, together + against) + outside, op.matmul(v, together - against))


svdvecs_adjoint = Rule(
    "svdvecs_adjoint",
    "general",
    operands=("a",),
    pullbacks=(_svdvecs_adjoint_a,),
    pushforwards=(_svdvecs_adjoint_a_forward,),
    kind="matrix",
    shape=lambda a, b: (*a[:-2], a[-2] + a[-1], a[-1]),
)


def _pinv(a: Value, tolerance: Value, axes: Value) -> Value:
    _factors = op.svd(a)
    s = _factors[0]
    vectors = _factors[1]
    dropped = s <= tolerance * op.max(s, axes)
    inverted = op.where(dropped, 0, 1 / op.where(dropped, 1, s))
    return op.matmul(op.lowerblock(vectors) * inverted, op.adjoint(op.upperblock(vectors)))


def _pinv_a(Δ: Value, Ω: Value, a: Value) -> Value:
    size = op.entrysum(op.abs(a))
    scale = op.where(size == 0, 1, size)
    gram = op.matmul(Ω * scale, op.adjoint(Ω) * scale)
    small = op.matmul(Ω, op.adjoint(Δ))
    inner = small - op.matmul(small, op.matmul(Ω, a)) - op.adjoint(small)
    return op.matmul(op.adjoint(Ω), inner) + op.matmul((op.adjoint(Δ) - op.matmul(a, small)) / scale, gram) / scale


def _pinv_a_forward(Δ: Value, Ω: Value, a: Value) -> Value:
    size = op.entrysum(op.abs(a))
    scale = op.where(size == 0, 1, size)
    gram = op.matmul(Ω * scale, op.adjoint(Ω) * scale)
    product = op.matmul(Ω, Δ)
    outside = (Δ - op.matmul(a, product)) / scale
    leaving = op.adjoint(product) - op.matmul(op.matmul(Ω, a), op.adjoint(product))
    return op.matmul(gram, op.adjoint(outside)) / scale + op.matmul(leaving - product, Ω)


pinv = Rule(
    "pinv",
    "general",
    operands=("a", "tolerance"),
    statics=("axes",),
    value=_pinv,
    pullbacks=(_pinv_a, None),
    pushforwards=(_pinv_a_forward, None),
    kind="composite",
)


def _eigh_eigvalsh_a(Δ: Value, Ω2: Value) -> Value:
    v = Ω2
    return op.folded(op.matmul(v * Δ, op.adjoint(v)))


def _eigh_eigvalsh_a_forward(Δ: Value, Ω2: Value) -> Value:
    v = Ω2
    return op.real(op.columnsums(op.conj(v) * op.matmul(op.hermitian(Δ), v)))


_eigh_eigvalsh = Rule(
    "eigvalsh",
    "general",
    operands=("a",),
    pullbacks=(_eigh_eigvalsh_a,),
    pushforwards=(_eigh_eigvalsh_a_forward,),
    kind="matrix",
    shape=lambda a, b: (*a[:-2], 1, a[-1]),
    dtype="real",
)


def _eigh_eigvecsh_a(Δ: Value, Ω1: Value, Ω2: Value) -> Value:
    values = Ω1
    apart = op.offsets(Ω2) != 0
    coupling = op.where(apart, 1 / op.where(apart, values - op.adjoint(values), 1), 0)
    return op.folded(op.matmul(Ω2, op.matmul(coupling * op.matmul(op.adjoint(Ω2), Δ), op.adjoint(Ω2))))


def _eigh_eigvecsh_a_forward(Δ: Value, Ω1: Value, Ω2: Value) -> Value:
    values = Ω1
    apart = op.offsets(Ω2) != 0
    coupling = op.where(apart, 1 / op.where(apart, values - op.adjoint(values), 1), 0)
    return op.matmul(Ω2, coupling * op.matmul(op.adjoint(Ω2), op.matmul(op.hermitian(Δ), Ω2)))


_eigh_eigvecsh = Rule(
    "eigvecsh",
    "general",
    operands=("a",),
    pullbacks=(_eigh_eigvecsh_a,),
    pushforwards=(_eigh_eigvecsh_a_forward,),
    kind="matrix",
)


eigh = Rule("eigh", "general", operands=("a",), kind="matrix", parts=(_eigh_eigvalsh, _eigh_eigvecsh))


def _eigh_upper_eigvalsh_a(Δ: Value, Ω2: Value) -> Value:
    v = Ω2
    return op.folded(op.matmul(v * Δ, op.adjoint(v)))


def _eigh_upper_eigvalsh_a_forward(Δ: Value, Ω2: Value) -> Value:
    v = Ω2
    return op.real(op.columnsums(op.conj(v) * op.matmul(op.hermitian(Δ), v)))


_eigh_upper_eigvalsh = Rule(
    "eigvalsh",
    "general",
    operands=("a",),
    pullbacks=(_eigh_upper_eigvalsh_a,),
    pushforwards=(_eigh_upper_eigvalsh_a_forward,),
    kind="matrix",
    shape=lambda a, b: (*a[:-2], 1, a[-1]),
    dtype="real",
)


def _eigh_upper_eigvecsh_upper_a(Δ: Value, Ω1: Value, Ω2: Value) -> Value:
    values = Ω1
    apart = op.offsets(Ω2) != 0
    coupling = op.where(apart, 1 / op.where(apart, values - op.adjoint(values), 1), 0)
    return op.folded(op.matmul(Ω2, op.matmul(coupling * op.matmul(op.adjoint(Ω2), Δ), op.adjoint(Ω2))))


def _eigh_upper_eigvecsh_upper_a_forward(Δ: Value, Ω1: Value, Ω2: Value) -> Value:
    values = Ω1
    apart = op.offsets(Ω2) != 0
    coupling = op.where(apart, 1 / op.where(apart, values - op.adjoint(values), 1), 0)
    return op.matmul(Ω2, coupling * op.matmul(op.adjoint(Ω2), op.matmul(op.hermitian(Δ), Ω2)))


_eigh_upper_eigvecsh_upper = Rule(
    "eigvecsh_upper",
    "general",
    operands=("a",),
    pullbacks=(_eigh_upper_eigvecsh_upper_a,),
    pushforwards=(_eigh_upper_eigvecsh_upper_a_forward,),
    kind="matrix",
)


eigh_upper = Rule(
    "eigh_upper",
    "general",
    operands=("a",),
    kind="matrix",
    parts=(_eigh_upper_eigvalsh, _eigh_upper_eigvecsh_upper),
)


def _eig_eigvals_a(Δ: Value, Ω2: Value) -> Value:
    v = Ω2
    return op.matmul(op.adjoint(op.inv(v)) * Δ, op.adjoint(v))


def _eig_eigvals_a_forward(Δ: Value, Ω2: Value) -> Value:
    v = Ω2
    return op.columnsums(op.conj(op.adjoint(op.inv(v))) * op.matmul(Δ * complex(1.0, 0.0), v))


_eig_eigvals = Rule(
    "eigvals",
    "general",
    operands=("a",),
    pullbacks=(_eig_eigvals_a,),
    pushforwards=(_eig_eigvals_a_forward,),
    kind="matrix",
    shape=lambda a, b: (*a[:-2], 1, a[-1]),
    dtype="complex",
)


def _eig_eigvecs_a(Δ: Value, Ω1: Value, Ω2: Value) -> Value:
    values = Ω1
    apart = op.offsets(Ω2) != 0
    coupling = op.where(apart, 1 / op.where(apart, values - op.conj(op.adjoint(values)), 1), 0)
    across = Δ - Ω2 * op.real(op.columnsums(op.conj(Ω2) * Δ))
    inner = op.conj(coupling) * op.matmul(op.adjoint(Ω2), across)
    return op.solve(op.adjoint(Ω2), op.matmul(inner, op.adjoint(Ω2)))


def _eig_eigvecs_a_forward(Δ: Value, Ω1: Value, Ω2: Value) -> Value:
    values = Ω1
    apart = op.offsets(Ω2) != 0
    coupling = op.where(apart, 1 / op.where(apart, values - op.conj(op.adjoint(values)), 1), 0)
    moved = op.matmul(Ω2, coupling * op.solve(Ω2, op.matmul(Δ * complex(1.0, 0.0), Ω2)))
    return moved - Ω2 * op.real(op.columnsums(op.conj(Ω2) * moved))


_eig_eigvecs = Rule(
    "eigvecs",
    "general",
    operands=("a",),
    pullbacks=(_eig_eigvecs_a,),
    pushforwards=(_eig_eigvecs_a_forward,),
    kind="matrix",
    dtype="complex",
)


eig = Rule("eig", "general", operands=("a",), kind="matrix", parts=(_eig_eigvals, _eig_eigvecs))


def _svd_svdvals_a(Δ: Value, Ω2: Value) -> Value:
    vectors = Ω2
    return op.matmul(op.upperblock(vectors) * Δ, op.adjoint(op.lowerblock(vectors)))


def _svd_svdvals_a_forward(Δ: Value, Ω2: Value) -> Value:
    vectors = Ω2
    return op.real(op.columnsums(op.conj(op.upperblock(vectors)) * op.matmul(Δ, op.lowerblock(vectors))))


_svd_svdvals = Rule(
    "svdvals",
    "general",
    operands=("a",),
    pullbacks=(_svd_svdvals_a,),
    pushforwards=(_svd_svdvals_a_forward,),
    kind="matrix",
    shape=lambda a, b: (*a[:-2], 1, a[-1]),
    dtype="real",
)


def _svd_svdvecs_a(Δ: Value, Ω1: Value, Ω2: Value) -> Value:
    u = op.upperblock(Ω2)
    v = op.lowerblock(Ω2)
    s = Ω1
    apart = op.offsets(v) != 0
    gaps = op.where(apart, 0.5 / op.where(apart, s - op.adjoint(s), 1), 0)
    sums = 0.5 / (s + op.adjoint(s))
    left = op.matmul(op.adjoint(u), op.upperblock(Δ))
    right = op.matmul(op.adjoint(v), op.lowerblock(Δ))
    alike = gaps * (left + right)
    opposed = sums * (left - right)
    inner = alike + op.adjoint(alike) + opposed - op.adjoint(opposed) - left / s
    return op.matmul(op.matmul(u, inner) + op.upperblock(Δ) / s, op.adjoint(v))


def _svd_svdvecs_a_forward(Δ: Value, Ω1: Value, Ω2: Value) -> Value:
    u = op.upperblock(Ω2)
    v = op.lowerblock(Ω2)
    s = Ω1
    apart = op.offsets(v) != 0
    gaps = op.where(apart, 0.5 / op.where(apart, s - op.adjoint(s), 1), 0)
    sums = 0.5 / (s + op.adjoint(s))
    core = op.matmul(op.adjoint(u), op.matmul(Δ, v))
    together = gaps * (core + op.adjoint(core))
    against = sums * (core - op.adjoint(core))
    outside = (op.matmul(Δ, v) - op.matmul(u, core)) / s
    return op.stacked(op.matmul(u, together + against) + outside, op.matmul(v, together - against))


_svd_svdvecs = Rule(
    "svdvecs",
    "general",
    operands=("a",),
    pullbacks=(_svd_svdvecs_a,),
    pushforwards=(_svd_svdvecs_a_forward,),
    kind="matrix",
    shape=lambda a, b: (*a[:-2], a[-2] + a[-1], a[-1]),
)


svd = Rule("svd", "general", operands=("a",), kind="matrix", parts=(_svd_svdvals, _svd_svdvecs))


def _svd_adjoint_svdvals_a(Δ: Value, Ω2: Value) -> Value:
    vectors = Ω2
    return op.matmul(op.upperblock(vectors) * Δ, op.adjoint(op.lowerblock(vectors)))


def _svd_adjoint_svdvals_a_forward(Δ: Value, Ω2: Value) -> Value:
    vectors = Ω2
    return op.real(op.columnsums(op.conj(op.upperblock(vectors)) * op.matmul(Δ, op.lowerblock(vectors))))


_svd_adjoint_svdvals = Rule(
    "svdvals",
    "general",
    operands=("a",),
    pullbacks=(_svd_adjoint_svdvals_a,),
    pushforwards=(_svd_adjoint_svdvals_a_forward,),
    kind="matrix",
    shape=lambda a, b: (*a[:-2], 1, a[-1]),
    dtype="real",
)


def _svd_adjoint_svdvecs_adjoint_a(Δ: Value, Ω1: Value, Ω2: Value) -> Value:
    u = op.upperblock(Ω2)
    v = op.lowerblock(Ω2)
    s = Ω1
    apart = op.offsets(v) != 0
    gaps = op.where(apart, 0.5 / op.where(apart, s - op.adjoint(s), 1), 0)
    sums = 0.5 / (s + op.adjoint(s))
    left = op.matmul(op.adjoint(u), op.upperblock(Δ))
    right = op.matmul(op.adjoint(v), op.lowerblock(Δ))
    alike = gaps * (left + right)
    opposed = sums * (left - right)
    inner = alike + op.adjoint(alike) + opposed - op.adjoint(opposed) - left / s
    return op.matmul(op.matmul(u, inner) + op.upperblock(Δ) / s, op.adjoint(v))


def _svd_adjoint_svdvecs_adjoint_a_forward(Δ: Value, Ω1: Value, Ω2: Value) -> Value:
    u = op.upperblock(Ω2)
    v = op.lowerblock(Ω2)
    s = Ω1
    apart = op.offsets(v) != 0
    gaps = op.where(apart, 0.5 / op.where(apart, s - op.adjoint(s), 1), 0)
    sums = 0.5 / (s + op.adjoint(s))
    core = op.matmul(op.adjoint(u), op.matmul(Δ, v))
    together = gaps * (core + op.adjoint(core))
    against = sums * (core - op.adjoint(core))
    outside = (op.matmul(Δ, v) - op.matmul(u, core)) / s
    return op.stacked(op.matmul(u, together + against) + outside, op.matmul(v, together - against))


_svd_adjoint_svdvecs_adjoint = Rule(
    "svdvecs_adjoint",
    "general",
    operands=("a",),
    pullbacks=(_svd_adjoint_svdvecs_adjoint_a,),
    pushforwards=(_svd_adjoint_svdvecs_adjoint_a_forward,),
    kind="matrix",
    shape=lambda a, b: (*a[:-2], a[-2] + a[-1], a[-1]),
)


svd_adjoint = Rule(
    "svd_adjoint",
    "general",
    operands=("a",),
    kind="matrix",
    parts=(_svd_adjoint_svdvals, _svd_adjoint_svdvecs_adjoint),
)
