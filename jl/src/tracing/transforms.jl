# The functions that users call.

const Branch = Union{Tuple,NamedTuple,Array{<:Union{AbstractArray,Tuple,NamedTuple}},Array{Any}}
const Discrete = Union{Integer,CartesianIndex,AbstractString,AbstractChar,Symbol,Nothing,Type,Val}

"Map `f` over the leaves of tuples, named tuples and arrays of arrays."
mapleaves(f, x) = f(x)
mapleaves(f, x::Branch) = map(child -> mapleaves(f, child), x)

function input(tape::Tape, @nospecialize(x))
    x isa Floating && return input!(tape, x)
    # A wrapper such as `x'` is copied once, so that the words see the plain array type.
    x isa AbstractArray{<:Floating} && return input!(tape, isdense(x) ? x : evaluate(op.copy, x))
    x isa Union{CarrierNumber,Traced} && throw(ArgumentError(NESTED))
    (x isa Union{Discrete,AbstractArray{<:Discrete}} || Base.issingletontype(typeof(x))) && return variable(x)
    throw(ArgumentError(
        "cannot differentiate with respect to a $(typeof(x)); pass its arrays in a named tuple, or capture it"))
end

@noinline projected(y, Δ) = ProjectTo(y)(Δ)  # a function, for the reason that `likeof` is one

function seed!(cotangents::Cotangents, @nospecialize(output), @nospecialize(Δ))
    Δ = unthunk(Δ)
    if Δ isa Union{Nothing,AbstractZero}
        return
    elseif !(output isa Variable)
        length(Δ) == length(output) || throw(DimensionMismatch("the cotangent must have the result's structure"))
        foreach(key -> seed!(cotangents, output[key], Δ[key]), keys(output))
    elseif output.tape !== nothing
        accumulate!(cotangents, output.slot, projected(output.value, Δ))
    end
    return
end

mapvariables(f, x::Variable) = f(x)
mapvariables(f, x) = map(child -> mapvariables(f, child), x)

function output(tape::Tape, @nospecialize(y))
    if !(y isa Traced) && holdstraced(y)
        throw(ArgumentError("a $(nameof(typeof(y))) hides traced values; return them in a named tuple"))
    end
    result = variable(y)
    return result.tape === nothing || result.tape === tape ? result : throw(ArgumentError(NESTED))
end

"""
    pullback(f, args...) -> (value, back)

`f(args...)`, and a function from a cotangent of that value to a tuple with one cotangent per argument.
`back` may be called any number of times.
"""
function pullback(f, args...)
    tape = Tape()
    inputs = mapleaves(x -> input(tape, x), args)
    if isempty(tape.records)
        throw(ArgumentError("no argument holds floating-point numbers; convert one with `float`"))
    end
    outputs = try
        mapleaves(y -> output(tape, y), f(mapvariables(x -> x.tape === nothing ? x.value : traced(x), inputs)...))
    finally
        tape.open = false
    end
    return mapvariables(y -> y.value, outputs), Back(tape, inputs, outputs)
end

struct Back <: Function
    tape::Tape
    inputs::Any
    outputs::Any
end

function (back::Back)(Δ)
    cotangents = Cotangents(back.tape)
    seed!(cotangents, back.outputs, Δ)
    backpropagate!(cotangents)
    return mapvariables(x -> x.tape === nothing ? nothing : ownedcotangent(cotangents, x.slot), back.inputs)
end

"""
    withgradient(f, args...) -> (; val, grad)

`f(args...)` and its `gradient`.
"""
function withgradient(f, args...)
    val, back = pullback(f, args...)
    if !(val isa Real)
        throw(ArgumentError("`gradient` needs a real number, not a $(typeof(val)); reduce it, or use `pullback`"))
    end
    return (; val, grad = back(one(val)))
end

"""
    gradient(f, args...)

A tuple with the gradient of the real number `f(args...)` for each argument. Arguments are numbers,
arrays, and tuples or named tuples of them. A gradient is a dense array of its argument's type, size and
element type, on the same device. Integers get `nothing`.

    gradient(x -> sum(abs2, x) - tr(x), zeros(2, 2))  # ([-1.0 0.0; 0.0 -1.0],)
"""
gradient(f, args...) = withgradient(f, args...).grad
