# Linear systems, inverses and determinants of traced matrices.

"""
A matrix of separate traced numbers, such as a literal. LinearAlgebra's generic code would take short cuts with
it, or has no method, so it is packed into one traced array.
"""
const Loose = Union{Matrix{<:TracedNumber},AdjOrTrans{<:TracedNumber,<:Matrix},
    HermOrSym{<:TracedNumber,<:Matrix},SymTridiagonal{<:TracedNumber,<:Vector}}
const AnyMatrix = Union{WholeMatrix,Loose}

"Those that are not stored by bands."
const Full = Union{TracedMatrix,TracedTriangular,TracedHermitian,Loose}

packed(x) = x
packed(x::Loose) = x isa SymTridiagonal ? SymTridiagonal(lifted(x.dv), lifted(x.ev)) : wrappedas(x, lifted(collect(x)))

"`y` as separate numbers again, if it was made from nothing else."
unpacked(y, xs...) = y isa TracedArray && !any(x -> x isa Union{TracedArray,Structured}, xs) ? collect(y) : y

iswide(x) = size(x, 1) < size(x, 2)

"The two factors that a primitive has stacked."
blocks(x) = (x[1:end-size(x, 2), :], x[end-size(x, 2)+1:end, :])

"`x` as a square, dense traced matrix."
function square_matrix(x)
    checksquare(x)
    return dense(packed(x))
end

function pivots(x::Diagonal)
    any(iszero, primal(x.diag)) && throw(SingularException(findfirst(iszero, Array(primal(x.diag)))))
    return x.diag
end

function inverse(x)
    x isa Diagonal && return Diagonal(inv.(pivots(x)))
    return rewrapped(x isa Triangular ? x \ (zero(parent(x)) + I) : op.inv(square_matrix(x)), inv, x)
end
claim(x -> unpacked(inverse(x), x), inv, (AnyMatrix,))

isbydiagonal(x) = x isa Union{Diagonal,Bidiagonal,Triangular}

claim(x -> isbydiagonal(x) ? prod(diag(x)) : determinant(x), det, (AnyMatrix,))
determinant(x) = (x isa Hermitian ? real : identity)(sum(op.det(square_matrix(x))))

claim(logabsdet, (AnyMatrix,)) do x
    isbydiagonal(x) && return sum(log.(abs.(diag(x)))), prod(sign.(diag(x)))
    phase, logarithm = blocks(op.slogdet(square_matrix(x)))
    return real(sum(logarithm)), sum(phase)
end
claim(x -> ((logarithm, phase) = logabsdet(x); logarithm + log(phase)), logdet, (AnyMatrix,))

function LinearAlgebra.pinv(x::TracedMatrix; rtol::Real = eps(real(eltype(primal(x)))) * minimum(size(x)))
    iswide(x) && return pinv(x'; rtol)'
    rtol <= sqrt(eps(real(eltype(primal(x))))) && return op.pinv(x, rtol, (2,))
    (; U, S, V) = svd(x)  # the rule takes what is cut off to be zero, which here it may not be
    kept = 1:count(>(rtol * maximum(primal(S))), primal(S))
    return V[:, kept] * (U[:, kept]' ./ S[kept])
end

dense_pinv(x; options...) = pinv(dense(packed(x)); options...)
claim(dense_pinv, pinv, (Union{TracedTriangular,TracedHermitian,Loose},); keywords = true)

function solved(word, a, b)
    size(a, 1) == size(b, 1) || throw(DimensionMismatch("cannot solve sizes $(size(a)) and $(size(b))"))
    return formed(word(a, asmatrix(dense(b))), a, b)
end

function quotient(a, b)
    a isa Diagonal && b isa Diagonal && return Diagonal(b.diag ./ pivots(a))
    x = a isa Diagonal ? solved((a, b) -> b ./ pivots(a), a, b) :
        a isa Triangular ? solved(a isa Upper ? op.solve_upper : op.solve_lower, dense(a), b) :
        size(a, 1) == size(a, 2) ? solved(op.solve, dense(packed(a)), b) : pinv(a) * b
    return unpacked(rewrapped(x, \, a, b), a, b)
end

const Sides = Union{TracedVector,WholeMatrix}

# Any other matrix, such as a sparse or tridiagonal one, keeps its own method.
let Solvable = Union{TracedMatrix,TracedDiagonal,TracedTriangular,TracedHermitian},
    Constant = Union{DenseMatrix,Diagonal,Triangular,HermOrSym,AdjOrTrans{<:Any,<:DenseMatrix}}

    claim(quotient, \, (Union{Solvable,Loose}, AbstractVecOrMat), (Constant, Sides), (Union{Solvable,Loose}, Sides))
    claim((b, a) -> b isa Row ? quotient(a', b')' : copy(quotient(a', b')'), /,
        (AbstractMatrix, Solvable), (Union{WholeMatrix,TracedRow}, Constant), (Union{WholeMatrix,TracedRow}, Solvable))
end
