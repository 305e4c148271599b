# Norms of traced arrays.

function LinearAlgebra.norm(x::TracedArray, p::Real = 2)
    (isempty(x) || p == 0) && return norm(primal(x), p)
    isinf(p) && return p > 0 ? maximum(abs, x) : minimum(abs, x)
    fixed = !(p isa Carrier)  # a traced p needs the general formula
    fixed && p == 1 && return sum(abs, x)
    if fixed && p == 2
        total = sum(abs2, x)
        floatmin(primal(total)) < total < Inf && return op.root(total)
    end
    # The norm is homogeneous, so a constant scale that keeps the powers in range leaves the gradient alone.
    scale = p > 0 ? maximum(abs, primal(x)) : minimum(abs, primal(x))
    fixed && p == 2 && scale == 0 && return op.root(total)
    0 < scale < Inf || return norm(x, sign(p) * Inf)
    p = fixed ? oftype(scale, p) : TracedReal{typeof(scale)}(p)
    return scale * sum(abs.(x ./ scale) .^ p)^inv(p)
end
LinearAlgebra.normalize(x::TracedArray, p::Real = 2) = x ./ norm(x, p)

function LinearAlgebra.opnorm(x::TracedMatrix, p::Real = 2)
    p == 2 && return maximum(svdvals(x))
    p == 1 || p == Inf || throw(ArgumentError("`opnorm` needs p = 1, 2 or Inf, not $p"))
    return maximum(sum(abs, x; dims = p == 1 ? 1 : 2))
end

claim((x, p = 2) -> norm(x isa Diagonal && p > 0 ? x.diag : dense(x), p), norm, (Structured,), (Structured, Real))
claim((x, p = 2) -> x isa Diagonal ? norm(x.diag, Inf) : opnorm(dense(x), p), opnorm, (Structured,), (Structured, Real))
