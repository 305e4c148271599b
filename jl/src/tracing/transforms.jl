# The functions that users call.

const Branch = Union{Tuple,NamedTuple,Array{<:Union{AbstractArray,Tuple,NamedTuple}},Array{Any}}

"Map `f` over the leaves of tuples, named tuples and arrays of arrays."
mapleaves(f, x) = f(x)
mapleaves(f, x::Branch) = map(child -> mapleaves(f, child), x)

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
mapvariables(f, x::AbstractDict) = Dict(key => mapvariables(f, child) for (key, child) in x)

function output(tape::Tape, @nospecialize(y))
    if !(y isa Traced) && holdstraced(y)
        throw(ArgumentError("a $(nameof(typeof(y))) hides traced values; return them in a named tuple"))
    end
    y isa DualNumber && refuse_state()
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
    entrance = Entrance(tape)
    entered, inputs = enter(entrance, args)
    if isempty(tape.records)
        throw(ArgumentError("no argument holds floating-point numbers; convert one with `float`"))
    end
    outputs = try
        mapleaves(y -> output(tape, y), f(entered...))
    finally
        tape.open = false
    end
    foreach(writeback!, entrance.objects === nothing ? () : values(entrance.objects))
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
arrays, and structs, closures, tuples or `Dict`s of them. An array's gradient is a dense array of its type, size
and element type, on the same device. A struct's is a named tuple. Integers get `nothing`.

    gradient(x -> sum(abs2, x) - tr(x), zeros(2, 2))  # ([-1.0 0.0; 0.0 -1.0],)
"""
gradient(f, args...) = withgradient(f, args...).grad
