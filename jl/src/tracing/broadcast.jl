# A fused broadcast over traced values runs once, on dual numbers, and becomes one record of the tape.

struct TracedStyle <: BroadcastStyle end
Broadcast.BroadcastStyle(::Type{<:Union{TracedArray,TracedRow,TracedNumber}}) = TracedStyle()
Broadcast.BroadcastStyle(style::TracedStyle, ::BroadcastStyle) = style
Broadcast.BroadcastStyle(style::TracedStyle, ::Broadcast.Unknown) = style

"The inputs of one broadcast. A value that appears twice is one input."
struct Inputs
    variables::Vector{Variable}
    positions::IdDict{Any,Int}
end

"Whether `f` could keep a number in what it has captured, such as a variable that it assigns to."
hasstate(@nospecialize(f)) = !isbits(f) && holds(cankeep, f)
cankeep(x) = x isa Core.Box || (x isa Union{Base.RefValue,DenseArray} && !isbitstype(eltype(x)))

"Whether all the functions of a broadcast are Base's or ours, which keep nothing and call no library."
isplain(@nospecialize(x)) = !(x isa Broadcasted) || (isplain_function(x.f) && all(isplain, x.args))
isplain_function(::F) where {F} =
    Base.issingletontype(F) && Base.moduleroot(parentmodule(F)) in (Base, Core, @__MODULE__)

isonhost(x) = true
isonhost(x::AbstractArray) = similar(primal(x), 0) isa Array
isonhost(x::Broadcasted) = all(isonhost, x.args)

const BROADCASTS = Threads.Atomic{UInt32}(0)

"Gather the inputs of `x`. False if one sits where no dual number can replace it."
function gather!(inputs::Inputs, @nospecialize(x), captured::Bool = false)
    if x isa Broadcasted
        return !hasstate(x.f) && gather!(inputs, x.f, true) && all(arg -> gather!(inputs, arg), x.args)
    elseif x isa TracedReal || (x isa Traced && !captured)
        get!(() -> length(push!(inputs.variables, variable(x))), inputs.positions, x)
        return true
    end
    holdstraced(x) || return true
    # A captured number can be replaced where the type follows the fields, as a closure's does.
    replaceable = !(x isa AbstractArray) && (!ismutable(x) || x isa Base.RefValue) && (captured || !(x isa Tuple))
    return replaceable && all(1:nfields(x)) do i
        holdstraced(getfield(x, i)) || return true
        parametric = x isa NamedTuple || fieldtype(typeof(x), i) in typeof(x).parameters
        return parametric && gather!(inputs, getfield(x, i), true)
    end
end

dualtype(T, N::Int, S::Type) = T
function dualtype(T::DataType, N::Int, S::Type)
    T <: TracedReal && return Dual{valuetype(T),N,S}
    return isempty(T.parameters) ? T : T.name.wrapper{(dualtype(P, N, S) for P in T.parameters)...}
end

@generated construct(::Type{T}, fields::Tuple) where {T} = Expr(:splatnew, T, :fields)

"""
`x` with each input replaced by its dual. `starts` has each input's first direction, then the next free one.
`stamp` is that of the numbers, and `stamps` has those of the elements.
"""
function seeded(@nospecialize(x), inputs::Inputs, starts::Vector{Int}, stamp, @nospecialize(stamps))
    N = starts[end] - 1
    inside(part) = seeded(part, inputs, starts, stamp, stamps)
    if x isa Broadcasted
        return Broadcasted(inside(x.f), map(inside, x.args))
    elseif x isa Traced && haskey(inputs.positions, x)
        position = inputs.positions[x]
        seed, value = Seed{starts[position],N}(), inputs.variables[position].value
        return value isa Number ? seed(value, stamp) : Broadcasted(seed, stamp === nothing ? (value,) : (value, stamps))
    end
    holdstraced(x) || return x
    fields = ntuple(i -> inside(getfield(x, i)), nfields(x))
    return x isa Tuple ? fields : construct(dualtype(typeof(x), N, typeof(stamp)), fields)
end

# The slow way, which an `Array` allows and a GPU array refuses: the tape records every element.
piecemeal(x) = x
piecemeal(x::TracedNumber) = Ref(x)
piecemeal(x::Union{TracedArray,TracedRow}) = collect(x)
piecemeal(x::Broadcasted) = Broadcasted(x.f, map(piecemeal, x.args))

hasarray(x) = x isa AbstractArray
hasarray(x::Broadcasted) = any(hasarray, x.args)

Base.copy(bc::Broadcasted{TracedStyle}) = tracedbroadcast(bc)

function tracedbroadcast(@nospecialize(bc::Broadcasted))
    inputs = Inputs(Variable[], IdDict{Any,Int}())
    hasarray(bc) && gather!(inputs, bc) || return materialize(piecemeal(bc))
    likes = Like[Like(input.value) for input in inputs.variables]
    starts = cumsum([1; Int[directions(eltype(like)) for like in likes]])
    stamp = stamps = nothing
    if !isplain(bc) && isonhost(bc)
        stamp = Stamp(Threads.atomic_add!(BROADCASTS, one(UInt32)) + one(UInt32), 0)
        stamps = Broadcasted(Stamp, (stamp.broadcast, LinearIndices(axes(bc))))
    end
    duals = concrete(materialize(seeded(bc, inputs, starts, stamp, stamps)))
    if !(eltype(duals) <: DualNumber || duals isa DualNumber)
        eltype(duals) <: TracedNumber && refuse_hidden()
        return eltype(duals) <: Number ? duals : materialize(piecemeal(bc))
    end
    stamp === nothing || require_own(duals, stamp)
    function broadcast_pullback(Δ)
        harvests = Any[Harvest{start,eltype(like)}() for (start, like) in zip(starts, likes)]
        return Any[NoTangent(); [@thunk(harvest.(Δ, duals)) for harvest in harvests]]
    end
    return traced(record(primal.(duals), inputs.variables, broadcast_pullback))
end

"Throw if a result comes from another element than its own."
function require_own(duals, stamp::Stamp)
    for (element, y) in enumerate(duals)
        common(stampof(y), Stamp(stamp.broadcast, element))
    end
end

# `x > 0 ? x : 0` returns a dual number for some elements and a constant for others.
concrete(x) = x
function concrete(x::AbstractArray{T}) where {T<:Number}
    (isconcretetype(T) || isempty(x)) && return x
    return convert.(mapreduce(typeof, promote_type, x), x)
end

function Base.copyto!(destination::AbstractArray, bc::Broadcasted{TracedStyle})
    destination isa TracedArray && refuse_mutation()
    return destination .= piecemeal(tracedbroadcast(bc))
end

function tracedmap(f, xs::AbstractArray...)
    allequal(map(size, xs)) || throw(DimensionMismatch("`map` needs arrays of one size, not $(map(size, xs))"))
    return broadcast(f, xs...)
end
Base.map(f, x::TracedArray) = tracedmap(f, x)
for (X, Y) in ((TracedArray, AbstractArray), (AbstractArray, TracedArray), (TracedArray, TracedArray))
    @eval Base.map(f, x::$X, y::$Y, rest::AbstractArray...) = tracedmap(f, x, y, rest...)
end
