# LinearAlgebra's methods for wrappers that would read elements. Each becomes a cheap form where the structure has
# one, and else the dense one.

# Broadcasts keep a diagonal or a triangle as LinearAlgebra's do: if zeros there give zero.
Broadcast.BroadcastStyle(::Type{<:Structured}) = TracedStyle()
for Wrapper in (Diagonal, Bidiagonal, Tridiagonal, SymTridiagonal)
    @eval Broadcast.BroadcastStyle(::Type{<:$Wrapper{<:TracedNumber,<:TracedVector}}) = TracedStyle()
end
for Wrapper in (UpperTriangular, LowerTriangular, UnitUpperTriangular, UnitLowerTriangular)
    @eval Broadcast.BroadcastStyle(::Type{<:$Wrapper{<:TracedNumber,<:TracedMatrix}}) = TracedStyle()
end

"The wrapper that holds all the arrays of a broadcast, or `Any`. It is `Union{}` without any array."
structureof(x) = x isa Union{Number,Ref} ? Union{} : Any
structureof(x::Union{Diagonal,Triangular}) = Base.typename(typeof(2 .* miniature(x))).wrapper
structureof(bc::Broadcasted) = Union{map(structureof, bc.args)...}

"What a broadcast gives outside the structure, whatever its traced numbers may be, or else `missing`."
outside(x) = x isa TracedNumber ? missing : x isa Ref ? outside(x[]) : x
outside(x::AbstractArray) = zero(plaintype(eltype(x)))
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
    haswrapper = anyleaf(x -> x isa Union{Structured,Diagonal,Triangular}, bc)
    return haswrapper ? dynamic(structuredbroadcast, bc) : tracedbroadcast(bc)
end

for f in (+, -)
    claim(f, either(Structured, AbstractMatrix)...) do a, b
        size(a) == size(b) || throw(DimensionMismatch("cannot combine sizes $(size(a)) and $(size(b))"))
        a isa Diagonal && b isa Diagonal && return f.(a, b)
        a isa Tridiagonal && b isa Tridiagonal && return Tridiagonal(f(a.dl, b.dl), f(a.d, b.d), f(a.du, b.du))
        if a isa SymTridiagonal && b isa SymTridiagonal
            return SymTridiagonal(f(a.dv, b.dv), f(last(bands(a)[2]), last(bands(b)[2])))
        end
        return rewrapped(f.(dense(a), dense(b)), f, a, b)
    end
end

function shifted(x::AbstractMatrix, λ::Number)
    x isa Diagonal && return Diagonal(x.diag .+ λ)
    checksquare(x)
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
    isstored = offset == 0 && x isa Union{UpperTriangular,LowerTriangular,Symmetric}
    return diag(isstored ? parent(x) : dense(x), offset)
end
claim(diagonal, diag, (Structured,), (Structured, Integer))
claim(x -> sum(diag(x)), tr, (Structured,))

function structuredreduce(f, combine, x::Structured; dims = :, options...)
    if x isa Diagonal && dims in (:, 1, 2) && reductionof(combine) === op.sum && isplain(f) && iszero(f(outside(x)))
        return mapreduce(f, combine, dims == 1 ? reshape(x.diag, 1, :) : reshape(x.diag, :, 1); dims, options...)
    end
    return mapreduce(f, combine, dense(x); dims, options...)
end
Base.mapreduce(f, combine, x::Structured; options...) = structuredreduce(f, combine, x; options...)
claim((x; options...) -> structuredreduce(identity, +, x; options...), sum, (Structured,); keywords = true)
claim((f, x) -> f.(x), map, (Any, Structured))

Base.getindex(x::Structured, index::Vararg{Union{Colon,AbstractArray}}) = dense(x)[index...]
let Many = Union{Colon,AbstractArray}
    claim((x, i, j) -> dense(x)[i, j], getindex, (Structured, Integer, Many), (Structured, Many, Integer))
end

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
