# `f` gets copies of its arguments. Where it could tell, since it also knows one by another name, the call throws.

"Throw if `f` wrote to an argument that it also knows under another name, where the write would have shown."
Base.@nospecializeinfer function require_unaliased(entrance::Entrance, @nospecialize(f), reach::Reach)
    entrance.objects === nothing && entrance.lists === nothing || dynamic(require_unshared, entrance, f, reach)
    entrance.borrowed === nothing && return
    for borrowed in entrance.borrowed
        dynamic(fingerprint, borrowed.original)::UInt32 == borrowed.before || refuse_aliased()
        borrowed.standin.version == 0 || !dynamic(isaliased, entrance, borrowed.original, f, reach)::Bool ||
            refuse_aliased()
    end
end

"The same for the containers among the arguments."
function require_unshared(entrance::Entrance, @nospecialize(f), reach::Reach)
    lists = something(entrance.lists, Copied[])
    for copied in Iterators.flatten((copies(entrance), lists))
        isunchanged(copied) && continue
        isit(x) = x === copied.original
        (count(list -> isit(list.original), lists) > 1 || any(isit, known(f, reach))) && refuse_aliased()
    end
end

function isaliased(entrance::Entrance, @nospecialize(original), @nospecialize(f), reach::Reach)
    overlaps(x) = x isa AbstractArray && !isempty(x) && Base.mightalias(x, original)
    return count(other -> overlaps(other.original), entrance.borrowed) > 1 || any(overlaps, known(f, reach))
end

refuse_aliased() =
    throw(ArgumentError("the function writes to an argument that it also knows by another name; pass a `copy`"))

"A number that changes when `x` does. It costs one pass, where a copy would cost memory too."
fingerprint(x::TracedArray) = root(x).version % UInt32
fingerprint(x::AbstractArray{<:TracedNumber}) = foldl((h, y) -> hash(objectid(y), h), x; init = UInt(0)) % UInt32
fingerprint(x::AbstractArray) = isbits(x) ? UInt32(0) : sum(mixed.(x, LinearIndices(x))) % UInt32
function fingerprint(x::Array{<:Plain})
    total = UInt32(0)
    @inbounds @simd for i in eachindex(x)
        total += mixed(x[i], i)
    end
    return total
end

@inline stirred(y::UInt32) = (y ⊻ (y >> 16)) * 0x9e3779b1
@inline mixed(x, i::Int) = (y = stirred(stirred(bits(x) + i % UInt32 * 0x85ebca6b)); y ⊻ (y >> 16))
@inline bits(x::Complex) = bits(real(x)) + stirred(bits(imag(x)))
@inline bits(x::Real) = hash(x) % UInt32
@inline bits(x::Union{Float16,Float32}) = UInt32(reinterpret(Unsigned, x))
@inline bits(x::Float64) = (y = reinterpret(UInt64, x); y % UInt32 + stirred((y >> 32) % UInt32))
