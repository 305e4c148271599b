# The words for systems, factorisations and the Fourier transform.

"""
`routine(f, matrices...)` is `f(matrices...)`, where `f` calls LinearAlgebra's factorisations. An array type
whose library has them under other names extends it.
"""
routine(f, matrices...) = f(matrices...)

"A new array that LAPACK may overwrite."
scratch(x) = filled(Like(x), x, float(eltype(x)))

"`f` on each matrix of the batch."
function eachmatrix(f, xs::AbstractArray{<:Any,N}...) where {N}
    N == 2 && return routine(f, map(scratch, xs)...)
    batch = CartesianIndices(size(xs[1])[1:N-2])
    parts = [routine(f, (scratch(x[Tuple(i)..., :, :]) for x in xs)...) for i in batch]
    result = similar(xs[1], eltype(first(parts)), (size(batch)..., size(first(parts))...))
    foreach((i, part) -> view(result, Tuple(i)..., :, :) .= part, batch, parts)
    return result
end

onebyone(a, number) = similar(a, typeof(number), (1, 1)) .= number
asrow(v) = reshape(v, 1, :)
complexified(x) = complex.(x)

function adjugate(a)
    (; U, S, Vt) = svd(a)
    others = prod(ifelse.(offsets(a) .== 0, one.(S), S); dims = 1)
    return det(U * Vt) .* ((Vt' .* others) * U')
end

function adjugate_slope(a, e)
    (; U, S, Vt) = svd(a)
    n, f, diagonal = length(S), U' * e * Vt', offsets(a) .== 0
    left_out = (counting(n, 1, 3) .== counting(n, 2, 3)) .| (counting(n, 1, 3) .== counting(n, 3, 3))
    rest = ifelse.(diagonal, false, reshape(prod(ifelse.(left_out, one.(S), S); dims = 1), n, n))
    change = diagonal .* sum(rest .* sum(diagonal .* f; dims = 1); dims = 2) .- rest .* f
    return det(U * Vt) .* (Vt' * change * U')
end

function thinqr(a)
    (; Q, R) = qr(a)
    return vcat(Q * (scratch(a) .= offsets(a) .== 0), R)
end

# The same drivers as NumPy's, so that vectors have the same signs and eigenvalues the same order.
for (word, f) in (
    :inv => inv,
    :det => a -> onebyone(a, det(a)),
    :adjugate => adjugate,
    :slogdet => a -> vcat((onebyone(a, x) for x in promote(reverse(logabsdet(a))...))...),
    :cholesky => a -> tril!(cholesky!(Hermitian(a .= ifelse.(offsets(a) .== 0, real.(a), a), :L)).factors),
    :qr => thinqr,
    :eigvalsh => a -> asrow(LAPACK.syevd!('N', 'L', a)),
    :eigvecsh => a -> LAPACK.syevd!('V', 'L', a)[2],
    :eigvecsh_upper => a -> LAPACK.syevd!('V', 'U', scratch(a'))[2],
    :eigvals => a -> complexified(asrow(eigen(a; sortby = nothing).values)),
    :eigvecs => a -> complexified(eigen(a; sortby = nothing).vectors),
    :svdvals => a -> asrow(svdvals(a)),
    :svdvecs => a -> (factors = svd(a); vcat(factors.U, scratch(factors.V))),
    :svdvecs_adjoint => a -> (factors = svd(scratch(a')); vcat(scratch(factors.V), factors.U)),
)
    @eval evaluate(::Primitive{$(QuoteNode(word))}, a) = eachmatrix($f, a)
end
evaluate(::Primitive{:adjugate_slope}, a, e) = eachmatrix(adjugate_slope, a, e)
evaluate(::Primitive{:solve}, a, b) = eachmatrix((a, b) -> lu(a) \ b, a, b)
evaluate(::Primitive{:solve_lower}, a, b) = eachmatrix((a, b) -> LowerTriangular(a) \ b, a, b)
evaluate(::Primitive{:solve_upper}, a, b) = eachmatrix((a, b) -> UpperTriangular(a) \ b, a, b)

"1, 2, 3, ... along an axis, as a range that any device can read."
counting(count::Int, axis::Int, rank::Int) = reshape(1:count, ntuple(k -> k == axis ? count : 1, rank))

function evaluate(::Primitive{:offsets}, x::AbstractArray{<:Any,N}) where {N}
    rows, columns = counting(size(x, N - 1), N - 1, N), counting(size(x, N), N, N)
    return similar(x, Int, max.(size(rows), size(columns))) .= columns .- rows
end

evaluate(::Primitive{:columnsums}, x) = sum(x; dims = ndims(x) - 1)
evaluate(::Primitive{:entrysum}, x) = sum(x; dims = (ndims(x) - 1, ndims(x)))

evaluate(::Primitive{:upperblock}, x::AbstractArray{<:Any,N}) where {N} =
    op.copy(x)[along(x, N - 1, 1:size(x, N - 1)-size(x, N))...]
evaluate(::Primitive{:lowerblock}, x::AbstractArray{<:Any,N}) where {N} =
    op.copy(x)[along(x, N - 1, size(x, N - 1)-size(x, N)+1:size(x, N - 1))...]

function evaluate(::Primitive{:stacked}, upper::AbstractArray{<:Any,N}, lower) where {N}
    rows = size(upper, N - 1)
    places = (along(upper, N - 1, 1:rows), along(upper, N - 1, rows .+ (1:size(lower, N - 1))))
    return op.concatenate(upper, lower, N - 1, places)
end

# The standard library has no FFT, so this is Cooley and Tukey's, in broadcasts that any device can run.
function evaluate(::Primitive{:fft}, x, axis)
    isempty(x) && return x
    n = size(x, axis)
    return reshape(fourier(reshape(scratch(x), prod(size(x)[1:axis-1]), n, :)), size(x))
end

"The transform along the second of three axes. A prime factor p of its length costs p times the array."
function fourier(x)
    before, n, after = size(x)
    n == 1 && return x
    p = first(k for k in 2:n if n % k == 0)
    parts = reshape(fourier(reshape(x, before * p, n ÷ p, after)), before, p, n ÷ p, 1, after)
    j, k, l = counting(p, 2, 5), counting(n ÷ p, 3, 5), counting(p, 4, 5)
    twisted(part, j, k, l) = part * cis(oftype(real(part), -2 * ((j - 1) * (k - 1 + (l - 1) * (n ÷ p)) % n)) / n * π)
    return reshape(sum(twisted.(parts, j, k, l); dims = 2), before, n, after)
end
