# A fused broadcast over traced values runs once, on dual numbers, and becomes one node of each tape.

struct TracedStyle <: BroadcastStyle end
Broadcast.BroadcastStyle(::Type{<:Union{TracedArray,TracedRow,TracedNumber}}) = TracedStyle()
Broadcast.BroadcastStyle(style::TracedStyle, ::BroadcastStyle) = style
Broadcast.BroadcastStyle(style::TracedStyle, ::Broadcast.Unknown) = style

Base.similar(::Broadcasted{TracedStyle}, T::Type, axes) = similar(Array{T}, axes)

"Whether `f` could keep a number in what it has captured, such as a variable that it assigns to."
hasstate(f) = !isbits(f) && dynamic(holds, cankeep, f)::Bool
cankeep(x) = x isa Core.Box || (x isa Union{Base.RefValue,DenseArray} && !isbitstype(eltype(x)))
haseffects(f) = !isbits(f) && dynamic(holds, x -> ismutable(x) && !(x isa Union{Opaque,Traced}), f)::Bool

"Whether `f` is Base's or ours, and so keeps nothing and calls no library."
isplain(::F) where {F} = Base.issingletontype(F) && Base.moduleroot(parentmodule(F)) in (Base, Core, @__MODULE__)

isonhost(x) = !(x isa AbstractArray) || x isa Array || dynamic(prototype, x) isa Array

"A traced array that Base broadcasts over like any other."
struct Elements{E,N} <: AbstractArray{E,N}
    array::AbstractArray{E,N}
end
Base.size(x::Elements{<:Any,N}) where {N} = size(x.array)::Dims{N}
Base.getindex(x::Elements{E,N}, at::Vararg{Int,N}) where {E,N} = x.array[at...]::E

# The slow way, which an `Array` allows and a GPU array refuses: the tape records every element.
piecemeal(x) = x isa AbstractArray && BroadcastStyle(typeof(x)) isa TracedStyle ? Elements(x) : x
piecemeal(x::TracedNumber) = Ref(x)
piecemeal(x::Broadcasted) = Broadcasted(x.f, map(piecemeal, x.args))

byelement(@nospecialize(bc)) = dynamic(materialize, dynamic(piecemeal, bc))

"Dual numbers will not do: the function reads a traced global, takes a gradient, or returns no number."
struct Hidden <: Exception end
Base.showerror(io::IO, ::Hidden) = print(io,
    "the function of a broadcast, `map` or `sum` may have side effects, and cannot run on dual numbers; use a loop")
@noinline refuse_hidden() = throw(Hidden())

"The word that is defined wherever Base's `f` is, or nothing."
wordof(f) = nothing

"`x` with its sums of two arrays computed, as for a bias. They would give every dual number two equal partials."
presummed(x) = x
function presummed(bc::Broadcasted)
    args = map(presummed, bc.args)
    bc.f === (+) && args isa NTuple{2,TracedArray} && ndims(args[1]) > 0 || return fused(bc.f, args...)
    return op.add(args...)::TracedArray{promote_type(map(eltype, args)...),max(map(ndims, args)...)}
end

function tracedbroadcast(bc::Broadcasted)
    anyleaf(x -> x isa AbstractArray, bc) && !anyfunction(hasstate, bc) || return byelement(bc)
    return haslength(bc) ? dynamic(fusedbroadcast, dynamic(unfused, bc)) : fusedbroadcast(bc)
end

function fusedbroadcast(given)
    bc = presummed(given)
    bc isa Broadcasted || return bc
    if bc.args isa Tuple{TracedArray} && ndims(only(bc.args)) > 0  # one word of an array needs no dual numbers
        bc.f === identity && return copy(only(bc.args))
        wordof(bc.f) === nothing || return wordof(bc.f)(only(bc.args))
    end
    inputs = Inputs()
    gather!(inputs, bc) && !isempty(inputs.variables) || return byelement(bc)
    random = copy(Random.default_rng())
    try
        return dualbroadcast(bc, inputs)
    catch problem
        problem isa Hidden && !anyfunction(haseffects, bc) || rethrow()
    end
    copy!(Random.default_rng(), random)  # the first try must leave no trace
    return byelement(bc)
end

const BROADCASTS = Threads.Atomic{UInt32}(0)

function dualbroadcast(bc::Broadcasted, inputs::Inputs)
    isstamped = anyfunction(!isplain, bc) && !anyleaf(!isonhost, bc)
    stamp = isstamped ? Stamp(Threads.atomic_add!(BROADCASTS, one(UInt32)) + one(UInt32), 0) : nothing
    stamps = isstamped ? dynamic(elementstamps, stamp, axes(bc)) : nothing
    kernel = seeded(Seeding(inputs, seeds(inputs.variables), stamp, stamps), bc)
    duals = dynamic(evaluated, kernel, stamps, innermost(inputs.variables))
    return duals === nothing ? byelement(bc) : dynamic(resulting, duals, inputs.variables)
end

elementstamps(stamp::Stamp, axes) = Broadcasted(stamped, (stamp.broadcast, LinearIndices(axes)))
@inline stamped(broadcast::UInt32, element::Int) = Stamp(broadcast, element % UInt32)  # a check would stop vectorising

"The dual numbers of a broadcast, or nothing if its function is known to be able to return something else."
function evaluated(given::Broadcasted, stamps, node::Union{TapeNode,Nothing})
    kernel = promoted(given)
    bc = Broadcast.instantiate(stamps === nothing ? kernel : Broadcasted(own, (kernel, stamps)))
    bc isa Broadcasted{<:Broadcast.DefaultArrayStyle} || return concrete(copy(bc))
    T = Broadcast.combine_eltypes(bc.f, bc.args)
    (T === Union{} || !(T <: Number || elementtype(bc) === Any)) && return nothing
    T <: DualNumber && ndims(bc) > 0 && isconcretetype(T) || return concrete(copy(bc))
    return compute!(fresh(node, T, size(bc)), bc)
end

# `x > 0 ? x : 0` returns a dual number for some elements and a constant for others, which no GPU's array holds.
promoted(x) = x
function promoted(given::Broadcasted)
    bc = fused(given.f, map(promoted, given.args)...)
    T = elementtype(bc)
    T isa Union && T <: Number || return bc
    Common = promote_type(Base.uniontypes(T)...)
    Common <: DualNumber && isconcretetype(Common) || return bc
    return Broadcasted(Converted{Common,typeof(bc.f)}(bc.f), bc.args)
end

elementtype(x) = eltype(x)
elementtype(bc::Broadcasted) = Base.promote_op(bc.f, map(elementtype, bc.args)...)

struct Converted{T,F} <: Function
    f::F
end
@inline (converted::Converted{T})(xs::Vararg{Any,N}) where {T,N} = convert(T, converted.f(xs...))

function resulting(duals, variables::Vector{Variable})
    eltype(duals) <: Number && !(eltype(duals) <: TracedNumber) || refuse_hidden()
    return eltype(duals) <: DualNumber ? dynamic(traced, expansion(duals, variables)) : duals
end

"The variable for the values of `duals`. Their partials, too, are functions of the inputs on the outer tapes."
Base.@nospecializeinfer function expansion(@nospecialize(duals), variables::Vector{Variable})
    node = innermost(variables)
    if node === nothing  # constants have a layer without partials
        return Variable(eltype(duals) <: DualNumber ? dynamic(broadcast, primal, duals) : duals, nothing)
    end
    tape = node.tape
    below = Variable[peeled(x, tape) for x in variables]
    y = expansion(dynamic(mapped, node, stripped, duals), below)
    targets = Target[dynamic(target, x, tape) for x in variables]
    if duals isa Array{<:Dual{<:Plain,1}}  # half the memory to keep, and contiguous
        duals = dynamic(mapped, node, Partial{1}(), duals)
    end
    step = BroadcastStep(duals, firstdirections(variables, tape), targets, y.node === nothing ? Variable[] : below)
    return Variable(y.value, node!(tape, y.node, step))
end

struct BroadcastStep
    duals::Any
    starts::Vector{Int}
    targets::Vector{Target}
    outside::Vector{Variable}  # the inputs, if outer tapes know any
end

Base.@nospecializeinfer function (step::BroadcastStep)(cotangents::Cotangents, @nospecialize(total))
    (; duals, outside), Δ = step, dynamic(unowned, total)
    for (start, to) in Iterators.reverse(zip(step.starts[1:end-1], step.targets))
        to.slot == 0 && continue
        T = eltype(to.like)
        if cotangents.traced
            slopes = [expansion(dynamic(broadcast, Partial{j}(), duals), outside) for j in start:start+directions(T)-1]
            dynamic(accumulate!, cotangents, to, dynamic(broadcast, harvested, Δ, map(lowered, slopes)...))
        else
            dynamic(accumulate!, cotangents, to, Harvest{start,T}(), (Δ, duals), start == 1 && total isa Owned)
        end
    end
end

"An array whose elements have one type, where inference could not find it."
concrete(x) = x
function concrete(x::AbstractArray{T}) where {T<:Number}
    (isconcretetype(T) || isempty(x)) && return x
    return convert.(mapreduce(typeof, promote_type, x), x)
end
