# LinearAlgebra's wrappers around a traced array are its own, so its methods decide most values and types.

const Triangular{T,S} =
    Union{UpperTriangular{T,S},LowerTriangular{T,S},UnitUpperTriangular{T,S},UnitLowerTriangular{T,S}}
const Banded{T,V} = Union{Diagonal{T,V},Bidiagonal{T,V},Tridiagonal{T,V},SymTridiagonal{T,V}}
const Upper = Union{UpperTriangular,UnitUpperTriangular}

const TracedDiagonal = Diagonal{<:TracedNumber,<:TracedVector}
const TracedTriangular = Triangular{<:TracedNumber,<:TracedMatrix}
const TracedHermitian = HermOrSym{<:TracedNumber,<:TracedMatrix}
const Structured = Union{Banded{<:TracedNumber,<:TracedVector},TracedTriangular,TracedHermitian}

"A matrix that is traced as a whole."
const WholeMatrix = Union{TracedMatrix,Structured}

"How far each element of `x` lies above the diagonal, as a lazy broadcast that any device can run."
offsets(x) = Broadcasted(-, (transpose(1:size(x, 2)), 1:size(x, 1)))

bands(x::Diagonal) = (0 => x.diag,)
bands(x::Bidiagonal) = (0 => x.dv, (x.uplo == 'U' ? 1 : -1) => x.ev)
bands(x::Tridiagonal) = (0 => x.d, 1 => x.du, -1 => x.dl)
bands(x::SymTridiagonal) = (e = x.ev[1:length(x.dv)-1]; (0 => x.dv, 1 => e, -1 => e))

"`x` without its wrapper's structure, made by whole-array operations."
dense(x) = x
dense(x::LinearAlgebra.AdjOrTransAbsVec) = asmatrix(x)
dense(x::Banded) = fromdiagonals(size(x), bands(x))
dense(x::UpperTriangular) = banded.(offsets(x) .>= 0, parent(x))
dense(x::LowerTriangular) = banded.(offsets(x) .<= 0, parent(x))
dense(x::UnitUpperTriangular) = banded.(offsets(x) .> 0, parent(x)) .+ (offsets(x) .== 0)
dense(x::UnitLowerTriangular) = banded.(offsets(x) .< 0, parent(x)) .+ (offsets(x) .== 0)
dense(x::Symmetric) = mirrored(x, permutedims(parent(x), (2, 1)))
dense(x::Hermitian) = realdiagonal.(offsets(x), mirrored(x, conj(permutedims(parent(x), (2, 1)))))

banded(inside::Bool, x) = ifelse(inside, x, zero(x))
realdiagonal(offset::Int, x) = ifelse(offset == 0, oftype(x, real(x)), x)
mirrored(x, mirror) = ifelse.((x.uplo == 'U' ? (>=) : (<=)).(offsets(x), 0), parent(x), mirror)

function fromdiagonals(size::Dims{2}, diagonals)
    T = promote_type((plaintype(eltype(v)) for (_, v) in diagonals)...)
    x = blank(Like(last(first(diagonals))), float(T), size)
    foreach(((offset, v),) -> update!(+, x, v, (diagind(size..., offset)[1:length(v)],)), diagonals)
    return x
end

function LinearAlgebra.diagm(first::Pair{<:Integer,<:TracedVector}, rest::Pair{<:Integer,<:AbstractVector}...)
    n = maximum(((offset, v),) -> length(v) + abs(offset), (first, rest...))
    return fromdiagonals((n, n), (first, rest...))
end
LinearAlgebra.triu(x::TracedMatrix, offset::Integer = 0) = banded.(offsets(x) .>= offset, x)
LinearAlgebra.tril(x::TracedMatrix, offset::Integer = 0) = banded.(offsets(x) .<= offset, x)

variable(x::Structured) = variable(dense(x))
prototype(x::Union{Structured,TracedRow}) = prototype(x isa Banded ? last(first(bands(x))) : parent(x))

"A small plain matrix with the wrapper of `x`, on which LinearAlgebra shows the type of a result."
miniature(x::Number) = one(plaintype(typeof(x))) * 2
miniature(x::UniformScaling) = miniature(x.λ) * I
miniature(x::AbstractMatrix) = wrappedas(x, miniature(eltype(x)))
miniature(x::Bidiagonal) = Bidiagonal(miniature(eltype(x)), Symbol(x.uplo))
miniature(x::SymTridiagonal) = SymTridiagonal(miniature(eltype(x)))
miniature(T::Type) = convert.(float(plaintype(T)), [2 1; 1 2])

wrappedas(like, y) = y
wrappedas(::Diagonal, y) = Diagonal(diag(y))
wrappedas(like::Triangular, y) = Base.typename(typeof(like)).wrapper(y)
wrappedas(like::HermOrSym, y) = Base.typename(typeof(like)).wrapper(y, Symbol(like.uplo))

"The dense `y`, which is `f(xs...)`, in the wrapper that LinearAlgebra gives that."
function rewrapped(y, f, xs...)
    iswrapped(x) = x isa Union{Number,UniformScaling,Diagonal,Bidiagonal,SymTridiagonal,Triangular,HermOrSym}
    return all(iswrapped, xs) ? wrappedas(f(map(miniature, xs)...), y) : y
end

# A wrapper holds one type of vector, and a wrapper in a wrapper would be read by element.
function alike(vs...)
    T = float(plaintype(promote_type(map(eltype, vs)...)))
    return map(v -> v isa TracedArray{tracedtype(T)} ? v : op.cast(lifted(v), T), vs)
end
flattened(x) = (frozen!(x isa Diagonal ? x.diag : parent(x)); dense(x))
unlike(T, count) = [ntuple(k -> isodd(mask >> (k - 1)) ? TracedVector : T, count) for mask in 1:2^count-2]
let Vector = Union{DenseVector{<:Number},AbstractRange}
    claim((d, e) -> SymTridiagonal(alike(d, e)...), SymTridiagonal, unlike(Vector, 2)...)
    claim((l, d, u) -> Tridiagonal(alike(l, d, u)...), Tridiagonal, unlike(Vector, 3)...)
    claim((d, e, uplo) -> Bidiagonal(alike(d, e)..., uplo), Bidiagonal, ((v..., Symbol) for v in unlike(Vector, 2))...)
end
for Wrapper in (Symmetric, Hermitian)
    claim((x, uplo) -> Wrapper(flattened(x), uplo), Wrapper, (Union{TracedDiagonal,TracedTriangular}, Symbol))
end
for Wrapper in (UpperTriangular, LowerTriangular)
    claim(x -> Wrapper(flattened(x)), Wrapper, (Union{TracedDiagonal,TracedHermitian},))
end
