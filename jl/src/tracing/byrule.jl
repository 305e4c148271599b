# Differentiating one call by an `rrule` that someone else wrote.

"`rrule` from another package, in this one's types. The extension for ChainRulesCore adds a method."
foreign_rrule(package, f, args...; keywords...) = nothing

"""
    ruleconfig()

This package as an AD system for ChainRulesCore, which must be loaded: for `rrule_via_ad` and `AutoChainRules`.
"""
ruleconfig() = configfor(Val(:ChainRulesCore))
configfor(package) = throw(ArgumentError("`ruleconfig` needs ChainRulesCore; load it first"))

@inline function anyrrule(f::F, args::Vararg{Any,N}; keywords...) where {F,N}
    own = rrule(f, args...; keywords...)
    result = own === nothing ? foreign_rrule(Val(:ChainRulesCore), f, args...; keywords...) : own
    result === nothing || return result
    throw(ArgumentError("`$f` has no `rrule` for $(map(typeof, args)); load the package that defines it"))
end

"""
    byrule(f, args...; keywords...)

`f(args...; keywords...)`, differentiated by its `rrule` rather than by tracing into it. That may be a
method of `DeviceRules.rrule` or, once ChainRulesCore is loaded, any package's. For a function of real
numbers, `byrule.(f, x)` broadcasts.
"""
@inline function byrule(f::F, args::Vararg{Any,N}; keywords...) where {F,N}
    any(map(x -> x isa DualNumber, args)) && return dualbyrule(f, args...; keywords...)
    all(map(x -> x isa Real && !(x isa Carrier), (args..., values(keywords)...))) && Base.issingletontype(F) &&
        return f(args...; keywords...)  # so that a broadcast over plain numbers compiles for a GPU
    return tracedbyrule(f, args...; keywords...)
end

@inline function dualbyrule(f::F, args::Vararg{Any,N}; keywords...) where {F,N}
    values = map(stripped, args)
    Ω, back = anyrrule(f, values...; keywords...)
    if !(Ω isa Real && !(Ω isa TracedNumber)) || any(map(x -> x isa Complex, args))
        throw(ArgumentError("`byrule` broadcasts only functions from real arguments to a real number"))
    end
    tangents = Base.tail(all_tangents(back(one(Ω)), args))
    slopes = map((slope, x) -> x isa Dual ? unthunk(slope) + zero(Ω) : nothing, tangents, args)
    value = Ω isa Dual ? byrule(f, values...; keywords...) : Ω
    return chained(op.multiply, value, map(slope -> Derivative(sloped, (slope,), false), slopes), args)
end
@inline sloped(Δ::Change, slope) = element(op.multiply, Δ, slope)

function tracedbyrule(f, args...; keywords...)
    holdstraced(values(keywords)) && throw(ArgumentError("`byrule` cannot differentiate a keyword argument"))
    inputs = Any[]
    exit = Exit(x -> snapshot(valueof(last(push!(inputs, x)))))  # the rule may keep or change its arguments
    call, tree = walked(exit, (f, args...))
    isempty(inputs) && return f(args...; keywords...)
    Ω, back = anyrrule(map((x, y) -> x === y ? snapshot(y) : y, (f, args...), call)...; keywords...)
    all(isunchanged, copies(exit)) || throw(ArgumentError("`byrule` needs a rule that changes none of its arguments"))
    positions = IdDict(zip(inputs, eachindex(inputs)))

    # Each of several results is a node of its own, whose cotangent goes through the rule with zero for the rest.
    function result(y, cotangent)
        y isa Union{Tuple,NamedTuple} && return map(y, keyed(y)) do part, key
            result(part, Δ -> cotangent(map(k -> k == key ? Δ : ZeroTangent(), keyed(y))))
        end
        if !(y isa Union{Floating,AbstractArray{<:Floating}})
            y isa Discrete && return y
            throw(ArgumentError("`byrule` needs `$f` to return floats or arrays of them, or a tuple of those"))
        end
        found = record(snapshot(y), inputs) do _, operands, targets
            pullback = any(x -> x isa Traced, operands) ? retraced(Ω, operands, f, args...; keywords...) : back
            function step(cotangents::Cotangents, Δ)
                eachpart(tree, all_tangents(pullback(cotangent(unowned(Δ))), args)) do x, tangent
                    to = targets[positions[x]]
                    to.slot == 0 || accumulate!(cotangents, to, kept(checked(f, tangent, x.value)))
                end
            end
        end
        return traced(found)
    end
    return result(Ω, identity)
end

"What has no derivative, and is no container of anything that has."
const Discrete =
    Union{Integer,AbstractArray{<:Integer},CartesianIndex,AbstractString,AbstractChar,Symbol,Nothing,Type,Val}

keyed(y::Tuple) = ntuple(identity, length(y))
keyed(y::NamedTuple) = NamedTuple{keys(y)}(keys(y))

"The rule's pullback from operands that an outer call traces, so that it can differentiate the rule's own code."
function retraced(Ω, operands, call...; keywords...)
    remaining = Iterators.Stateful(operands)
    again, back = anyrrule(first(walked(Exit(_ -> popfirst!(remaining)), call))...; keywords...)
    issame(Ω, again) || refuse_impure(first(call))
    return back
end

issame(a, b) = a isa Discrete ? isequal(a, b) : true
issame(a::Union{Tuple,NamedTuple}, b) = all(map(issame, a, b))
issame(a::Union{Floating,AbstractArray{<:Floating}}, b) =
    sum(abs2, primal(a) .- primal(b)) <= eps(real(plaintype(eltype(a)))) * sum(abs2, primal(a))

refuse_impure(f) = throw(ArgumentError("this derivative needs `$f` to run again, but it gave another result"))

"A pullback's results. With one missing, each argument would get the next one's."
@inline function all_tangents(tangents, args::Tuple)
    tangents isa Tuple && length(tangents) == length(args) + 1 && return tangents
    throw(ArgumentError("a pullback must return a tuple: `NoTangent()`, then one cotangent for each argument"))
end

"`tangent`, if it has the size of `x`. The tape would sum or broadcast any other until it fitted."
checked(f, tangent::Union{AbstractZero,InplaceableThunk}, x) = tangent
checked(f, tangent::Thunk, x) = checked(f, unthunk(tangent), x)
function checked(f, tangent, x)
    all(axis -> size(tangent, axis) == size(x, axis), 1:max(ndims(tangent), ndims(x))) && return tangent
    throw(DimensionMismatch("the pullback of `$f` gave size $(size(tangent)) for an argument of size $(size(x))"))
end
