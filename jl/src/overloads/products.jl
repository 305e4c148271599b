# Products of traced arrays.

const Row = LinearAlgebra.AdjOrTransAbsVec

asmatrix(x::AbstractMatrix) = x
asmatrix(x::AbstractVector) = reshape(x, :, 1)
asmatrix(x::Row) = reshape(x isa Adjoint ? conj(parent(x)) : parent(x), 1, :)
asmatrix(x::Adjoint{<:Complex,<:TracedVector}) = adjoint(reshape(parent(x), :, 1))

"The matrix `c` in the form of the product or quotient of `a` and `b`: a number, a vector, a row or a matrix."
function formed(c, a, b)
    b isa AbstractVector && return a isa Row ? sum(c) : op.reshape(c, (length(c),))
    a isa Row || return c
    return a isa Adjoint ? op.conj(op.reshape(c, (length(c),)))' : transpose(op.reshape(c, (length(c),)))
end

function product(a, b)
    size(a, 2) == size(b, 1) || throw(DimensionMismatch("cannot multiply sizes $(size(a)) and $(size(b))"))
    a isa Diagonal && b isa Diagonal && return Diagonal(a.diag .* b.diag)
    c = a isa Banded ? bandproduct(bands(a), asmatrix(dense(b))) :
        b isa Diagonal ? asmatrix(dense(a)) .* reshape(b.diag, 1, :) : op.matmul(asmatrix(dense(a)), asmatrix(dense(b)))
    return rewrapped(formed(c, a, b), *, a, b)
end

function bandproduct(((_, diagonal), others...), b)
    c = lifted(diagonal .* b)
    for (offset, v) in others
        rows = max(-offset, 0) .+ (1:length(v))
        update!(+, c, v .* b[rows.+offset, :], (rows, :))
    end
    return c
end

let Matrices = Union{WholeMatrix,TracedRow}
    claim(product, *, either(Matrices, AbstractMatrix)..., (Matrices, AbstractVector), (AbstractMatrix, TracedVector),
        (Matrices, TracedVector), (TracedVector, AbstractMatrix), (AbstractVector, Matrices), (TracedVector, Matrices))
end

# LinearAlgebra would fold the number into `mul!` on an array of the plain factors' type.
claim((λ, a, b) -> λ * (a * b), *, (TracedNumber, AbstractMatrix, AbstractVecOrMat))
claim((a, b, λ) -> (a * b) * λ, *, (AbstractMatrix, AbstractVecOrMat, TracedNumber))

function power(x::AbstractMatrix, p::Integer)
    checksquare(x)
    p < 0 && return power(inv(x), -p)
    p <= 1 && return p == 0 ? zero(x) + I : copy(x)
    half = power(x, p ÷ 2)
    return iseven(p) ? half * half : x * (half * half)
end

function scalarproduct(a, b)
    length(a) == length(b) || throw(DimensionMismatch("`dot` of lengths $(length(a)) and $(length(b))"))
    a isa Diagonal && size(a) == size(b) && return scalarproduct(a.diag, diag(b))
    return sum(conj.(vec(dense(a))) .* vec(dense(b)))
end
claim(scalarproduct, dot, either(Union{TracedArray,Structured}, AbstractArray)...)
let Vectors = (TracedVector, AbstractVector)
    signatures = [(A, M, B) for A in Vectors for M in (WholeMatrix, AbstractMatrix) for B in Vectors]
    claim((a, m, b) -> dot(a, m * b), dot, signatures[1:end-1]...)
end

function kronecker(a, b)
    a isa Diagonal && b isa Diagonal && return Diagonal(kronecker(a.diag, b.diag))
    products = reshape(dense(a), 1, size(a, 1), 1, size(a, 2)) .* reshape(dense(b), size(b, 1), 1, size(b, 2), 1)
    rows, columns = size(a, 1) * size(b, 1), size(a, 2) * size(b, 2)
    shape = a isa AbstractVector && b isa AbstractVector ? (rows,) : (rows, columns)
    return rewrapped(op.reshape(products, shape), kron, a, b)
end
claim(kronecker, kron, either(Union{TracedVector,WholeMatrix}, AbstractVecOrMat)...)

LinearAlgebra.tr(x::TracedMatrix) = (checksquare(x); op.trace(x))::eltype(x)
LinearAlgebra.diag(x::TracedMatrix, offset::Integer = 0) = op.diagonal(x, offset)
