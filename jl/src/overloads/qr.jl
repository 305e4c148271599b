# `qr` of a traced matrix.

struct TracedQR{Q,R}
    Q::Q
    R::R
end
Base.iterate(factors::TracedQR, state = 1) = iterate((factors.Q, factors.R), state)

"As in LinearAlgebra, the `Q` of a tall matrix is square, but stands for its first columns where only those fit."
struct TallQ
    thin::TracedMatrix
    source::TracedMatrix
    isadjoint::Bool
end

claim(x -> qr(dense(x)), qr, (Structured,))
function LinearAlgebra.qr(x::TracedMatrix)
    k = minimum(size(x))
    Q, R = blocks(op.qr(x[:, 1:k]))
    return TracedQR(size(x, 1) > k ? TallQ(Q, x, false) : Q, iswide(x) ? hcat(R, Q' * x[:, k+1:end]) : R)
end

thin(Q) = Q
thin(Q::TallQ) = Q.isadjoint ? Q.thin' : Q.thin

Base.:\((; Q, R)::TracedQR, b::AbstractVecOrMat) = solved(op.solve_upper, square_matrix(R), thin(Q)' * b)
Base.inv((; Q, R)::TracedQR) = solved(op.solve_upper, square_matrix(R), square_matrix(thin(Q))')

Base.size(Q::TallQ) = (size(Q.source, 1), size(Q.source, 1))
Base.size(Q::TallQ, axis::Integer) = get(size(Q), axis, 1)
Base.axes(Q::TallQ, axis::Integer) = Base.OneTo(size(Q, axis))
Base.adjoint(Q::TallQ) = TallQ(Q.thin, Q.source, !Q.isadjoint)
Base.Matrix(Q::TallQ) = thin(Q)
Base.Array(Q::TallQ) = thin(Q)
Base.collect(Q::TallQ) = Q * (similar(primal(Q.source), size(Q)) .= offsets(Q) .== 0)
Base.broadcastable(Q::TallQ) = collect(Q)
Base.getindex(Q::TallQ, index...) = collect(Q)[index...]
Base.:*(b::AbstractMatrix, Q::TallQ) = (Q' * b')'

function Base.:*(Q::TallQ, b::AbstractVecOrMat)
    size(b, 1) == size(Q.source, 2) && !Q.isadjoint && return Q.thin * b
    size(b, 1) == size(Q, 1) || throw(DimensionMismatch("cannot multiply sizes $(size(Q)) and $(size(b))"))
    steps = reflectors(Q.source)
    y = foldl(Q.isadjoint ? steps : reverse(steps); init = asmatrix(b)) do y, (v, τ)
        reflected(y, v, Q.isadjoint ? conj(τ) : τ)
    end
    return b isa AbstractVector ? vec(y) : y
end

reflected(y, v, τ) = y .- τ .* v .* (v' * y)

"LAPACK's, which decide the columns that the rule for the thin factors leaves open. Each is `I - τ v v'`."
function reflectors(x::TracedMatrix)
    return map(axes(x, 2)) do j
        column, rows = x[:, j:j], axes(x, 1)
        pivot, below = sum(column[j:j, :]), column .* (rows .> j)
        if iszero(sum(abs2, primal(below))) && isreal(primal(pivot))
            throw(ArgumentError("the square `Q` jumps where a column is zero below the diagonal; use `Matrix(Q)`"))
        end
        β = -copysign(sqrt(abs2(pivot) + sum(abs2, below)), real(primal(pivot)))
        v, τ = below ./ (pivot - β) .+ (rows .== j), (β - pivot) / β
        x = reflected(x, v, conj(τ))
        return v, τ
    end
end

# LAPACK cannot apply a constant factor to traced values, but it can give the matrix that does.
identitylike(b) = (x = similar(Like(dense(b)), plaintype(eltype(b)), (size(b, 1), size(b, 1))); x .= offsets(x) .== 0)
claim((Q, b) -> (Q * identitylike(b)) * b, *, (LinearAlgebra.AbstractQ{<:Plain}, Sides))
const ConstantFactors = Union{(F{<:Plain} for F in (QR, LinearAlgebra.QRCompactWY, QRPivoted, BunchKaufman, SVD))...}
claim((F, b) -> (F \ identitylike(b)) * b, \, (ConstantFactors, Sides))
