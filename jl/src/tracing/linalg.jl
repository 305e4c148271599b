# LinearAlgebra on traced arrays. Structured matrices are made dense, which every device can multiply.

const Row = LinearAlgebra.AdjOrTransAbsVec

asmatrix(x::AbstractMatrix) = x
asmatrix(x::AbstractVector) = reshape(x, :, 1)
asmatrix(x::Row) = reshape(x isa Adjoint ? conj(parent(x)) : parent(x), 1, :)

function product(a, b)
    c = op.matmul(asmatrix(a), asmatrix(b))
    b isa AbstractVector && return a isa Row ? sum(c) : vec(c)
    a isa Row || return c
    return a isa Adjoint ? conj(vec(c))' : transpose(vec(c))
end

# LinearAlgebra has products for each of these types with any array, so each needs its own method here.
let AdjointRow = Adjoint{<:TracedNumber,<:TracedVector}, TransposedRow = Transpose{<:TracedNumber,<:TracedVector}
    kinds = (TracedVector, TracedMatrix, AdjointRow, TransposedRow, Transpose{<:TracedReal,<:TracedVector})
    plain = (AbstractVector, AbstractVector{<:Number}, AbstractVector{<:Real}, AbstractMatrix,
        Diagonal, LinearAlgebra.AbstractTriangular, Row,
        LinearAlgebra.AdjointAbsVec, LinearAlgebra.TransposeAbsVec,
        LinearAlgebra.AdjointAbsVec{<:Number}, LinearAlgebra.TransposeAbsVec{<:Real})
    for A in (kinds..., plain...), B in (kinds..., plain...)
        (A in kinds || B in kinds) && !(A <: AbstractVector && B <: AbstractVector) || continue
        @eval Base.:*(a::$A, b::$B) = product(a, b)
    end
end

function Base.:^(x::TracedMatrix, p::Integer)
    LinearAlgebra.checksquare(x)
    p < 0 && return inv(x)^-p
    return p == 0 ? zero(x) + I : p == 1 ? x : iseven(p) ? (half = x^(p ÷ 2); half * half) : x * x^(p - 1)
end

for (A, B) in ((TracedArray, AbstractArray), (AbstractArray, TracedArray), (TracedArray, TracedArray))
    @eval function LinearAlgebra.dot(a::$A, b::$B)
        length(a) == length(b) || throw(DimensionMismatch("`dot` of lengths $(length(a)) and $(length(b))"))
        return sum(conj.(vec(a)) .* vec(b))
    end
end
for A in (TracedVector, AbstractVector), M in (TracedMatrix, AbstractMatrix), B in (TracedVector, AbstractVector)
    any(T -> T <: TracedArray, (A, M, B)) && @eval LinearAlgebra.dot(a::$A, m::$M, b::$B) = dot(a, m * b)
end

function kronecker(a, b)
    products = reshape(a, 1, size(a, 1), 1, size(a, 2)) .* reshape(b, size(b, 1), 1, size(b, 2), 1)
    rows, columns = size(a, 1) * size(b, 1), size(a, 2) * size(b, 2)
    return a isa AbstractVector && b isa AbstractVector ? vec(products) : reshape(products, rows, columns)
end
let kinds = (TracedVector, TracedMatrix, AbstractVector, AbstractMatrix)
    for A in kinds, B in kinds
        (A <: TracedArray || B <: TracedArray) && @eval Base.kron(a::$A, b::$B) = kronecker(a, b)
    end
end

LinearAlgebra.tr(x::TracedMatrix) = (LinearAlgebra.checksquare(x); op.trace(x))
LinearAlgebra.diag(x::TracedMatrix, offset::Integer = 0) = op.diagonal(x, offset)

"`x` with `v` added along a diagonal."
plusdiagonal(x, v, offset = 0, count = min(size(x)...)) =
    reshape(op.addindex(vec(x), v, (diagind(size(x)..., offset)[1:count],)), size(x))

function LinearAlgebra.diagm(first::Pair{<:Integer,<:TracedVector}, rest::Pair{<:Integer,<:AbstractVector}...)
    diagonals = (first, rest...)
    n = maximum(((offset, v),) -> length(v) + abs(offset), diagonals)
    x = similar(primal(first.second), promote_type(map(d -> eltype(primal(d.second)), diagonals)...), (n, n)) .= false
    return foldl((x, (offset, v)) -> plusdiagonal(x, v, offset, length(v)), diagonals; init = x)
end
LinearAlgebra.Diagonal(v::TracedVector) = diagm(0 => v)
LinearAlgebra.Diagonal(x::TracedMatrix) = diagm(0 => diag(x))

function Base.:+(x::TracedMatrix, J::UniformScaling)
    LinearAlgebra.checksquare(x)
    return plusdiagonal(op.cast(x, promote_type(eltype(primal(x)), typeof(primal(J.λ)))), J.λ)
end
Base.:-(J::UniformScaling, x::TracedMatrix) = -x + J

"How far each element of `x` lies above the diagonal, as a lazy broadcast that any device can run."
offsets(x) = Broadcasted(-, (transpose(1:size(x, 2)), 1:size(x, 1)))

LinearAlgebra.triu(x::TracedMatrix, offset::Integer = 0) = ifelse.(offsets(x) .>= offset, x, zero.(x))
LinearAlgebra.tril(x::TracedMatrix, offset::Integer = 0) = ifelse.(offsets(x) .<= offset, x, zero.(x))
LinearAlgebra.UpperTriangular(x::TracedMatrix) = (LinearAlgebra.checksquare(x); triu(x))
LinearAlgebra.LowerTriangular(x::TracedMatrix) = (LinearAlgebra.checksquare(x); tril(x))

function mirrored(x::TracedMatrix, mirror, uplo::Symbol)
    LinearAlgebra.checksquare(x)
    side = LinearAlgebra.char_uplo(uplo) == 'U' ? (>=) : (<=)
    return ifelse.(side.(offsets(x), 0), x, mirror)
end
LinearAlgebra.Symmetric(x::TracedMatrix, uplo::Symbol = :U) = mirrored(x, transpose(x), uplo)
function LinearAlgebra.Hermitian(x::TracedMatrix, uplo::Symbol = :U)
    return ifelse.(offsets(x) .== 0, oftype.(x, real.(x)), mirrored(x, x', uplo))
end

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
