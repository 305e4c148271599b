# LinearAlgebra's systems and factorisations on traced matrices.

iswide(x) = size(x, 1) < size(x, 2)

"The two factors that a primitive has stacked."
blocks(x) = (x[1:end-size(x, 2), :], x[end-size(x, 2)+1:end, :])

square_matrix(x) = (LinearAlgebra.checksquare(x); x)

Base.inv(x::TracedMatrix) = op.inv(square_matrix(x))
LinearAlgebra.det(x::TracedMatrix) = sum(op.det(square_matrix(x)))

function LinearAlgebra.logabsdet(x::TracedMatrix)
    sign, logarithm = blocks(op.slogdet(square_matrix(x)))
    return real(sum(logarithm)), sum(sign)
end
LinearAlgebra.logdet(x::TracedMatrix) = ((logarithm, sign) = logabsdet(x); logarithm + log(sign))

function LinearAlgebra.pinv(x::TracedMatrix; rtol::Real = eps(real(eltype(primal(x)))) * minimum(size(x)))
    iswide(x) && return pinv(x'; rtol)'
    rtol <= sqrt(eps(real(eltype(primal(x))))) && return op.pinv(x, rtol, (2,))
    (; U, S, V) = svd(x)  # the rule takes what is cut off to be zero, which here it may not be
    kept = 1:count(>(rtol * maximum(primal(S))), primal(S))
    return V[:, kept] * (U[:, kept]' ./ S[kept])
end

function solved(word, a, b)
    size(a, 1) == size(b, 1) || throw(DimensionMismatch("cannot solve sizes $(size(a)) and $(size(b))"))
    x = word(a, asmatrix(b))
    return b isa AbstractVector ? vec(x) : x
end
# A constant matrix with structure keeps LinearAlgebra's own methods.
for A in (TracedMatrix, DenseMatrix), B in (TracedVector, TracedMatrix, AbstractVector, AbstractMatrix)
    (A <: TracedArray || B <: TracedArray) || continue
    @eval Base.:\(a::$A, b::$B) = size(a, 1) == size(a, 2) ? solved(op.solve, a, b) : pinv(a) * b
end

function LinearAlgebra.cholesky(x::TracedMatrix)
    ishermitian(primal(x)) || throw(PosDefException(-1))
    return Cholesky(op.cholesky(x'), 'L', 0)  # as in LinearAlgebra, it is the upper triangle that counts
end
const TracedCholesky = Cholesky{<:TracedNumber,<:TracedMatrix}
LinearAlgebra.logdet(c::TracedCholesky) = 2 * sum(log, real(diag(c.factors)))
for B in (AbstractVector, AbstractMatrix)
    @eval Base.:\(c::TracedCholesky, b::$B) = solved(op.solve_upper, c.factors', solved(op.solve_lower, c.factors, b))
end

"A complex vector's phase is free. Fixing its largest element as positive gives it a derivative."
function phases(vectors)
    eltype(primal(vectors)) <: Real && return true
    return conj.(sign.(vectors[argmax(abs.(primal(vectors)); dims = 1)]))
end

LinearAlgebra.svdvals(x::TracedMatrix) = vec(op.svdvals(iswide(x) ? x' : x))
function LinearAlgebra.svd(x::TracedMatrix)
    first, second = blocks(op.svdvecs(iswide(x) ? x' : x))
    U, V = iswide(x) ? (second, first) : (first, second)
    return SVD(U .* phases(V), svdvals(x), (V .* phases(V))')
end

"The eigenvalues in LinearAlgebra's order, how to take vectors to that order, and whether all are real."
function spectrum(x)
    values = vec(op.eigvals(square_matrix(x)))
    found = Array(primal(values))
    order = sortperm(found; by = reim)
    narrow = eltype(primal(x)) <: Real && all(isreal, found) ? real : identity
    return narrow(values[order]), vectors -> narrow(vectors[:, order])
end

# A Hermitian matrix may be changed in ways that are not. Its eigenvalues follow the Hermitian part of those.
LinearAlgebra.eigvals(x::TracedMatrix) = ishermitian(primal(x)) ? vec(op.eigvalsh((x + x') / 2)) : spectrum(x)[1]

function LinearAlgebra.eigen(x::TracedMatrix)
    values, arranged = spectrum(x)
    vectors = arranged(op.eigvecs(x))
    return Eigen(ishermitian(primal(x)) ? real(values) : values, vectors .* phases(vectors))
end

# Higham's scaling and squaring: below a norm of 5.37, the Padé approximant of degree 13 is exact to rounding.
function Base.exp(x::TracedMatrix)
    norm1 = maximum(sum(abs, primal(square_matrix(x)); dims = 1))
    squarings = ceil(Int, log2(max(norm1 / 5.37, 1)))
    scaled = x / oftype(norm1, 2)^squarings
    pade(y) = foldl((p, k) -> p * y * oftype(norm1, (14 - k) / (k * (27 - k))) + I, 13:-1:1; init = zero(y) + I)
    return foldl((y, _) -> y * y, 1:squarings; init = pade(-scaled) \ pade(scaled))
end
