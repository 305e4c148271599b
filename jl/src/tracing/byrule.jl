# Differentiating one call by an `rrule` that someone else wrote.

"`rrule` from another package, in this one's types. The extension for ChainRulesCore adds a method."
foreign_rrule(package, f, args...; keywords...) = nothing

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
    Ω, back = anyrrule(f, map(primal, args)...; keywords...)
    if !(Ω isa Real && !(Ω isa Carrier)) || any(map(x -> x isa Complex, args))
        throw(ArgumentError("`byrule` broadcasts only functions from real arguments to a real number"))
    end
    slopes = argument_tangents(back(one(Ω)), args)
    return chained(Ω, map(slope -> Derivative(*, (unthunk(slope) + zero(Ω),), false), slopes), args)
end

function tracedbyrule(f, args...; keywords...)
    if holdstraced((f, values(keywords), filter(x -> !(x isa Traced), args)))
        throw(ArgumentError("`byrule` differentiates only numbers and arrays that are positional arguments"))
    end
    any(x -> x isa Traced, args) || return f(args...; keywords...)
    inputs = Variable[variable(x) for x in args]
    Ω, back = anyrrule(f, (input.value for input in inputs)...; keywords...)
    if !(Ω isa Union{Floating,AbstractArray{<:Floating}})
        throw(ArgumentError("`byrule` needs `$f` to return a float or an array of floats"))
    end
    function checked_pullback(Δ)
        tangents = map(argument_tangents(back(Δ), args), Tuple(inputs)) do tangent, input
            input.tape === nothing ? NoTangent() : checked(f, tangent, input.value)
        end
        return (NoTangent(), tangents...)
    end
    return traced(record(Ω, inputs, checked_pullback))
end

"A pullback's results, less the function's own. With one missing, each argument would get the next one's."
@inline function argument_tangents(tangents, args::Tuple)
    tangents isa Tuple && length(tangents) == length(args) + 1 && return Base.tail(tangents)
    throw(ArgumentError("a pullback must return a tuple: `NoTangent()`, then one cotangent for each argument"))
end

"`tangent`, if it has the size of `x`. The tape would sum or broadcast any other until it fitted."
checked(f, tangent::Union{AbstractZero,InplaceableThunk}, x) = tangent
checked(f, tangent::Thunk, x) = checked(f, unthunk(tangent), x)
function checked(f, tangent, x)
    all(axis -> size(tangent, axis) == size(x, axis), 1:max(ndims(tangent), ndims(x))) && return tangent
    throw(DimensionMismatch("the pullback of `$f` gave size $(size(tangent)) for an argument of size $(size(x))"))
end
