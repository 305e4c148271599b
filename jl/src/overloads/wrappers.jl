# LinearAlgebra's wrappers around a traced array are its own, so its methods decide most values and types.
# Those that would read elements are replaced: by a cheap form where the structure has one, else by the dense one.

const Triangular{T,S} = Union{UpperTriangular{T,S},LowerTriangular{T,S},UnitUpperTriangular{T,S},UnitLowerTriangular{T,S}}
const Banded{T,V} = Union{Diagonal{T,V},Bidiagonal{T,V},Tridiagonal{T,V},SymTridiagonal{T,V}}
const Upper = Union{UpperTriangular,UnitUpperTriangular}

const TracedDiagonal = Diagonal{<:TracedNumber,<:TracedVector}
const TracedTriangular = Triangular{<:TracedNumber,<:TracedMatrix}
const TracedHermitian = LinearAlgebra.HermOrSym{<:TracedNumber,<:TracedMatrix}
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
miniature(x::AbstractVector) = ones(plaintype(eltype(x)), 2)
miniature(x::AbstractMatrix) = wrappedas(x, convert.(float(plaintype(eltype(x))), [2 1; 1 2]))

wrappedas(like, y) = y
wrappedas(::Diagonal, y) = Diagonal(diag(y))
wrappedas(like::Triangular, y) = Base.typename(typeof(like)).wrapper(y)
wrappedas(like::LinearAlgebra.HermOrSym, y) = Base.typename(typeof(like)).wrapper(y, Symbol(like.uplo))

"The dense `y`, which is `f(xs...)`, in the wrapper that LinearAlgebra gives that."
function rewrapped(y, f, xs...)
    iswrapped(x) = x isa Union{Number,UniformScaling,Diagonal,Triangular,LinearAlgebra.HermOrSym}
    return all(iswrapped, xs) ? wrappedas(f(map(miniature, xs)...), y) : y
end

# A wrapper holds one type of vector, and a wrapper in a wrapper would be read by element.
alike(vs...) = map(v -> op.cast(lifted(v), float(plaintype(promote_type(map(eltype, vs)...)))), vs)
unlike(T, count) = [ntuple(k -> isodd(mask >> (k - 1)) ? TracedVector : T, count) for mask in 1:2^count-2]
let Vector = Union{DenseVector{<:Number},AbstractRange}
    claim((d, e) -> SymTridiagonal(alike(d, e)...), SymTridiagonal, unlike(Vector, 2)...)
    claim((l, d, u) -> Tridiagonal(alike(l, d, u)...), Tridiagonal, unlike(Vector, 3)...)
    claim((d, e, uplo) -> Bidiagonal(alike(d, e)..., uplo), Bidiagonal, ((v..., Symbol) for v in unlike(Vector, 2))...)
end
for Wrapper in (Symmetric, Hermitian)
    claim((x, uplo) -> Wrapper(dense(x), uplo), Wrapper, (Union{TracedDiagonal,TracedTriangular}, Symbol))
end
for Wrapper in (UpperTriangular, LowerTriangular)
    claim(x -> Wrapper(dense(x)), Wrapper, (Union{TracedDiagonal,TracedHermitian},))
end

# Broadcasts keep a diagonal or a triangle as LinearAlgebra's do: if zeros there give zero.
Broadcast.BroadcastStyle(::Type{<:Structured}) = TracedStyle()
for Wrapper in (Diagonal, Bidiagonal, Tridiagonal, SymTridiagonal)
    @eval Broadcast.BroadcastStyle(::Type{<:$Wrapper{<:TracedNumber,<:TracedVector}}) = TracedStyle()
end
for Wrapper in (UpperTriangular, LowerTriangular, UnitUpperTriangular, UnitLowerTriangular)
    @eval Broadcast.BroadcastStyle(::Type{<:$Wrapper{<:TracedNumber,<:TracedMatrix}}) = TracedStyle()
end

"The wrapper that holds all the arrays of a broadcast, or `Any`. It is `Union{}` without any array."
structureof(x) = x isa Number || x isa Ref ? Union{} : x isa Diagonal ? Diagonal : x isa Triangular ?
                 (x isa Upper ? UpperTriangular : LowerTriangular) : Any
structureof(bc::Broadcasted) = Union{map(structureof, bc.args)...}

"What a broadcast gives outside the structure, whatever its traced numbers may be, or else `missing`."
outside(x) = x isa TracedNumber ? missing : x isa Ref ? outside(x[]) : x isa AbstractArray ? zero(plaintype(eltype(x))) : x
function outside(bc::Broadcasted)
    args = map(outside, bc.args)
    any(ismissing, args) || holdstraced(bc.f) || hasstate(bc.f) || return bc.f(args...)
    factors = bc.f === (*) ? args : bc.f === (/) ? args[1:1] : bc.f === (\) ? args[2:2] : ()
    return any(x -> x isa Number && iszero(x), factors) ? 0.0 : missing
end

substituted(f, x) = x isa Broadcasted ? Broadcasted(x.f, map(arg -> substituted(f, arg), x.args)) : f(x)

function structuredbroadcast(bc::Broadcasted)
    Wrapper = structureof(bc)
    keeps = Wrapper in (Diagonal, UpperTriangular, LowerTriangular) && isequal(outside(bc) == 0, true)
    unwrapped(x) = x isa Diagonal && keeps ? x.diag : x isa Union{Structured,Diagonal,Triangular} ? dense(x) : x
    y = materialize(substituted(unwrapped, bc))
    return keeps ? Wrapper(y) : y
end

function Base.copy(bc::Broadcasted{TracedStyle})
    return anyleaf(x -> x isa Union{Structured,Diagonal,Triangular}, bc) ? dynamic(structuredbroadcast, bc) : tracedbroadcast(bc)
end

for f in (+, -)
    claim(f, either(Structured, AbstractMatrix)...) do a, b
        size(a) == size(b) || throw(DimensionMismatch("cannot combine sizes $(size(a)) and $(size(b))"))
        a isa Diagonal && b isa Diagonal ? f.(a, b) : rewrapped(f.(dense(a), dense(b)), f, a, b)
    end
end

function shifted(x::AbstractMatrix, λ::Number)
    x isa Diagonal && return Diagonal(x.diag .+ λ)
    LinearAlgebra.checksquare(x)
    y = op.cast(lifted(x), plaintype(promote_type(eltype(x), typeof(λ))))
    return rewrapped(update!(+, y, λ, (diagind(size(x)...),)), +, x, λ * I)
end
claim((x, J) -> shifted(x, J.λ), +, (WholeMatrix, UniformScaling))
claim((J, x) -> shifted(-x, J.λ), -, (UniformScaling, WholeMatrix))

let Filled = Union{TracedTriangular,TracedHermitian}
    claim(x -> rewrapped(-dense(x), -, x), -, (Filled,))
    claim((x, λ) -> rewrapped(dense(x) * λ, *, x, λ), *, (Filled, Number))
    claim((λ, x) -> rewrapped(λ * dense(x), *, λ, x), *, (Number, Filled))
    claim((x, λ) -> rewrapped(dense(x) / λ, /, x, λ), /, (Filled, Number))
    claim(x -> wrappedas(x, copy(parent(x))), copy, (Filled,))
end
claim(x -> Diagonal(copy(x.diag)), copy, (TracedDiagonal,))

function diagonal(x::Structured, offset::Integer = 0)
    x isa Diagonal && offset == 0 && return copy(x.diag)
    return offset == 0 && x isa Union{UpperTriangular,LowerTriangular,Symmetric} ? diag(parent(x)) : diag(dense(x), offset)
end
claim(diagonal, diag, (Structured,), (Structured, Integer))
claim(x -> sum(diag(x)), tr, (Structured,))

function structuredreduce(f, combine, x::Structured; dims = :, options...)
    if x isa Diagonal && dims isa Colon && reductionof(combine) === op.sum && isplain(f) && iszero(f(zero(plaintype(eltype(x)))))
        return mapreduce(f, combine, x.diag; options...)
    end
    return mapreduce(f, combine, dense(x); dims, options...)
end
Base.mapreduce(f, combine, x::Structured; options...) = structuredreduce(f, combine, x; options...)
claim((x; options...) -> structuredreduce(identity, +, x; options...), sum, (Structured,); keywords = true)
claim((f, x) -> f.(x), map, (Any, Structured))

Base.getindex(x::Structured, index::Vararg{Union{Colon,AbstractArray}}) = dense(x)[index...]
claim((x, i, j) -> dense(x)[i, j], getindex, (Structured, Integer, Union{Colon,AbstractArray}), (Structured, Union{Colon,AbstractArray}, Integer))

# These copy, or only read.
for f in (reverse, cumsum, cumprod, findmax, findmin, argmax, argmin, extrema, repeat, diff)
    claim((x; options...) -> f(dense(x); options...), f, (Structured,); keywords = true)
end
for f in (triu, tril)
    claim(x -> x isa Diagonal ? copy(x) : rewrapped(f(dense(x)), f, x), f, (Structured,))
    claim((x, k) -> f(dense(x), k), f, (Union{TracedTriangular,TracedHermitian}, Integer))
end
claim((x, order) -> permutedims(dense(x), order), permutedims, (Union{TracedTriangular,TracedHermitian}, Any))
claim((x, shifts) -> circshift(dense(x), shifts), circshift, (Structured, Union{Real,Base.DimsInteger}))
