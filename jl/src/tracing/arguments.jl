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
    const copying::Bool  # whether an array might be changed before the backward pass
    borrowed::Union{Borrowed,Nothing}
    objects::Union{Nothing,Objects}
    lists::Union{Nothing,Vector{Copied}}  # the arrays of containers, which are copied each time that they appear
end
Entrance(tape::Tape, copying::Bool) = Entrance(tape, copying, nothing, nothing, nothing)

listed!(entrance::Entrance, x::Array, parts::Array) =
    entrance.lists = push!(something(entrance.lists, Copied[]), Copied(x, parts, contents(parts), nothing))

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
    return x isa LinearAlgebra.AdjOrTransAbsVec ? rowlike(x, standin) : standin, input
end

# A row times a vector is a number, and a matrix of one row times a vector is not.
rowlike(::Transpose, x::TracedMatrix) = transpose(vec(x))
rowlike(::Adjoint, x::TracedMatrix) = adjoint(vec(x'))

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
