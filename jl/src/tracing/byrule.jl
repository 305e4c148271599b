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
    slopes = Base.tail(back(one(Ω)))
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
    return traced(record(Ω, inputs, back))
end
