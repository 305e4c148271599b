# The arguments as `f` gets them: copies of their containers, with traced numbers and arrays in place of floats.

"An array of the caller's, and the traced array that `f` gets for it."
mutable struct Borrowed
    const original::AbstractArray
    const before::UInt32  # its fingerprint
    const standin::TracedArray
    const previous::Union{Borrowed,Nothing}
end
Base.iterate(last::Borrowed, next = last) = next === nothing ? nothing : (next, next.previous)

mutable struct Entrance <: Walk
    const tape::Tape
    const copying::Bool  # whether the caller runs again before the backward pass, and might change an array
    borrowed::Union{Borrowed,Nothing}
    objects::Union{Nothing,Objects}
end
Entrance(tape::Tape, copying::Bool) = Entrance(tape, copying, nothing, nothing)

isleaf(::Entrance, x) = x isa Union{Floating,AbstractArray{<:Floating}}

function leaf(entrance::Entrance, x)
    (; tape) = entrance
    eltype(x) <: DualNumber && refuse_hidden()
    x isa Union{Diagonal,Bidiagonal,LinearAlgebra.AbstractTriangular} && (tape.densified = true)
    # A wrapper such as `x'` is copied once, so that the words see the plain array type.
    outer = x isa Traced ? live(variable(x)) : x isa Number ? x : !isdense(x) ? evaluate(op.copy, x) :
            entrance.copying ? copy(x) : x
    input = Variable(valueof(outer), node!(tape, nodeof(outer), nothing))
    standin = traced(input)
    x isa Number && return standin, input
    standin.unwrapped = parent(x) !== x
    entrance.borrowed = Borrowed(x, fingerprint(x), standin, entrance.borrowed)
    return x isa LinearAlgebra.AdjOrTransAbsVec ? asrow(x, standin) : standin, input
end

# A row times a vector is a number, and a matrix of one row times a vector is not.
asrow(::Transpose, x::TracedMatrix) = transpose(vec(x))
asrow(::Adjoint, x::TracedMatrix) = adjoint(vec(x'))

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

"Throw if `f` wrote to an argument that it also knows under another name, where the write would have shown."
Base.@nospecializeinfer function require_unaliased(entrance::Entrance, @nospecialize(f))
    for copied in copies(entrance)
        dynamic(isunchanged, copied)::Bool || !dynamic(holds, x -> x === copied.original, f)::Bool || refuse_aliased()
    end
    entrance.borrowed === nothing && return
    for borrowed in entrance.borrowed
        dynamic(isintact, borrowed, borrowed.original, borrowed.standin, entrance, f)::Bool && continue
        refuse_aliased()
    end
end

refuse_aliased() =
    throw(ArgumentError("the function writes to an argument that it also knows by another name; pass a `copy`"))

function isintact(borrowed::Borrowed, original, standin, entrance::Entrance, @nospecialize(f))
    fingerprint(original) == borrowed.before || return false
    return standin.version == 0 || !dynamic(isaliased, entrance, original, f)::Bool
end

function isaliased(entrance::Entrance, @nospecialize(original), @nospecialize(f))
    overlaps(x) = x isa AbstractArray && !isempty(x) && Base.mightalias(x, original)
    return count(other -> overlaps(other.original), entrance.borrowed) > 1 || holds(overlaps, f)
end

"Make the assignments that `f` made to a copy, such as a recurrent cell's new state, to the original too."
function writeback!(exit::Exit, (; original, copy, parts)::Copied)
    now = contents(copy)
    for (key, part) in now
        haskey(parts, key) && parts[key] === part && continue
        value = first(walked(exit, part))
        original isa AbstractDict ? (original[key] = value) : setproperty!(original, key, value)
    end
    foreach(key -> haskey(now, key) || delete!(original, key), keys(parts))
end

"Added to the error for a method that takes no traced value."
function hint(io::IO, problem::MethodError, types, keywords)
    any(T -> T isa Type && T <: Union{Traced,CarrierNumber}, types) && print(io,
        "\nUnder `gradient`, arrays and numbers are traced. Let the method take them: write `AbstractVector` ",
        "for `Vector{Float64}`, `AbstractMatrix` for `Matrix{Float64}`, and `Real` for `Float64`.")
end
