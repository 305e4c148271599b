# From a broadcast over traced values to the same one over dual numbers.

"The inputs of one broadcast. A value that appears twice is one input."
struct Inputs
    values::Vector{Any}
    variables::Vector{Variable}
end
Inputs() = Inputs([], Variable[])

position(inputs::Inputs, @nospecialize(x)) = findfirst(value -> value === x, inputs.values)

"Gather the inputs of a broadcast. False if one sits where no dual number can replace it."
gather!(inputs::Inputs, bc::Broadcasted) = incaptured!(inputs, bc.f) && all(map(x -> gather!(inputs, x), bc.args))
gather!(inputs::Inputs, x::AbstractArray{<:Plain}) = true
gather!(inputs::Inputs, x) = x isa DualNumber ? refuse_hidden() : x isa Tuple ? !holdstraced(x) : incaptured!(inputs, x)

function gather!(inputs::Inputs, x::Traced)
    x isa AbstractArray && isempty(x) && !(x isa TracedArray) && return false
    position(inputs, x) === nothing || return true
    push!(inputs.values, x)
    # The duals hold all that the step needs, so an array can still be written in place.
    push!(inputs.variables, dynamic(live, x isa TracedArray ? current(x) : dynamic(variable, x)))
    return true
end

"A captured number can be replaced where the type follows the fields, as a closure's does."
incaptured!(inputs::Inputs, x) = isbits(x) || dynamic(infields!, inputs, x)::Bool

Base.@nospecializeinfer function infields!(inputs::Inputs, @nospecialize(x))
    x isa TracedReal && return dynamic(gather!, inputs, x)::Bool
    holdstraced(x) || return true
    (x isa AbstractArray || (ismutable(x) && !(x isa Base.RefValue))) && return false
    for i in 1:nfields(x)
        holdstraced(getfield(x, i)) || continue
        parametric = x isa NamedTuple || fieldtype(typeof(x), i) in typeof(x).parameters
        parametric && infields!(inputs, getfield(x, i)) || return false
    end
    return true
end

"The first direction of each variable in the layer of `tape`, and then the next free one."
firstdirections(variables, tape) =
    cumsum(Int[1; Int[tape !== nothing && ison(x, tape) ? directions(eltype(x.value)) : 0 for x in variables]])

"For each variable, the function that makes its elements dual."
function seeds(variables::Vector{Variable})
    node = innermost(variables)
    tape = node === nothing ? nothing : node.tape
    starts = firstdirections(variables, tape)
    layer = Any[Seed{starts[k] == starts[k+1] ? -2 : starts[k],starts[end] - 1}() for k in eachindex(variables)]
    below = node === nothing ? variables : Variable[peeled(x, tape) for x in variables]
    return innermost(below) === nothing ? layer : Any[dynamic(Layered, pair...) for pair in zip(layer, seeds(below))]
end

"`T` with each traced real in it replaced by what `dualof` makes of it."
dualtype(dualof, T) = T
function dualtype(dualof, T::DataType)
    T <: TracedReal && return typeof(dualof(zero(plaintype(T))))
    return isempty(T.parameters) ? T : T.name.wrapper{(dualtype(dualof, P) for P in T.parameters)...}
end

@generated construct(::Type{T}, fields::Tuple) where {T} = Expr(:splatnew, T, :fields)

"`stamp` is that of the numbers, and `stamps` has those of the elements."
struct Seeding
    inputs::Inputs
    seeds::Vector{Any}
    stamp::Union{Stamp,Nothing}
    stamps::Any
end

"`x` with each input replaced by its dual."
seeded(seeding::Seeding, bc::Broadcasted) =
    dynamic(fused, seeded(seeding, bc.f), map(x -> seeded(seeding, x), bc.args)...)
seeded(seeding::Seeding, x) = isbits(x) || x isa AbstractArray{<:Plain} ? x : dynamic(reseeded, seeding, x)

fused(f::F, args::Vararg{Any,N}) where {F,N} = Broadcasted(f, args)
fused(::Type{T}, args::Vararg{Any,N}) where {T,N} = Broadcasted(T, args)

Base.@nospecializeinfer function reseeded(seeding::Seeding, @nospecialize(x))
    (; inputs, seeds, stamp, stamps) = seeding
    k = position(inputs, x)
    if k !== nothing
        seed, value = seeds[k], dynamic(valueof, inputs.variables[k])
        value isa Number && return seed(value, stamp)
        return stamp === nothing ? dynamic(fused, seed, value) : dynamic(fused, seed, value, stamps)
    end
    holdstraced(x) || return x
    fields = (Any[reseeded(seeding, getfield(x, i)) for i in 1:nfields(x)]...,)
    x isa Tuple && return fields
    return dynamic(construct, dynamic(dualtype, Base.Fix2(first(seeds), stamp), typeof(x)), fields)
end
