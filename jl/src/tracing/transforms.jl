# The functions that users call.

"A call of `f` that is over. `inputs` and `outputs` are trees of variables."
struct Back{I,O} <: Function
    tape::Tape
    inputs::I
    outputs::O
end

"`finish` of the value of `f(args...)` and its `Back`. With `copying`, the caller may then change its arrays."
Base.@nospecializeinfer function recording(finish::F, @nospecialize(f), args::Tuple, copying::Bool) where {F}
    reach = reachof(f, args)
    compare = reach.discerns ? dynamic(secondopinion, reach, f, args) : nothing
    tape = Tape()
    entrance = Entrance(tape, copying | reach.writes)
    entered, inputs = walked(entrance, args)
    if lastnode(tape) === nothing
        throw(ArgumentError("no argument holds floating-point numbers; convert one with `float`"))
    end
    tape.inputs = lastnode(tape).slot
    try
        y = dynamic(f, entered...)
        require_unaliased(entrance, f, reach)
        compare === nothing || dynamic(compare, y)
        tape.demands === nothing || dynamic(all, test -> test(), tape.demands)::Bool || refuse_stale()
        return dynamic(left, finish, entrance, y, inputs)
    finally
        tape.open = false
    end
end

refuse_stale() = throw(ArgumentError(
    "the function writes to an array after `convert` or a second wrapper has made a copy of it; write `copy` there"))

function left(finish::F, entrance::Entrance, y, inputs) where {F}
    (; tape) = entrance
    exit = Exit(x -> released(peeled(x, tape)))
    entrance.objects === nothing || dynamic(foreach, copied -> writeback!(exit, copied), copies(entrance))
    if y isa TracedReal && ison(y.variable, tape) && !tape.nested  # the usual result, whose types are known
        tape.open = false
        return finish(primal(y), Back(tape, inputs, y.variable))
    end
    value, outputs = walked(exit, y)
    tape.open = false
    return dynamic(finish, value, Back(tape, inputs, outputs))
end

"A value for the caller, who may write to it."
released(x) = nodeof(x) === nothing ? snapshot(valueof(x)) : lowered(x)

function (back::Back)(Δ)
    (; tape) = back
    istraced = !(Δ isa Union{Plain,DenseArray{<:Plain}}) && dynamic(holdstraced, Δ)::Bool
    cotangents = Cotangents(tape, istraced)
    eachpart(back.outputs, Δ) do output, part
        ison(output, tape) && accumulate!(cotangents, target(output, tape), seed(output.value, unthunk(part)))
    end
    backpropagate!(cotangents, tape)
    cotangents.traced || return mapvariables(input -> plaingathered(cotangents, target(input, tape)), back.inputs)
    return mapvariables(input -> simplest(gathered(cotangents, target(input, tape))), back.inputs)
end

seed(y, Δ) = eltype(Δ) <: DualNumber ? refuse_hidden() : ProjectTo(y)(Δ isa Traced ? kept(Δ) : Δ)

"""
    pullback(f, args...) -> (value, back)

`f(args...)`, and a function from a cotangent of that value to a tuple with one cotangent per argument.
`back` may be called any number of times.
"""
pullback(@nospecialize(f), args::Vararg{Any,N}) where {N} = recording(tuple, f, args, true)

"""
    withgradient(f, args...) -> (; val, grad)

`f(args...)` and its `gradient`.
"""
withgradient(@nospecialize(f), args::Vararg{Any,N}) where {N} = recording(differentiated, f, args, false)

differentiated(val, back::Back) = (; val, grad = slopes(val, back))

function slopes(val, back::Back)
    if !(val isa Real)
        throw(ArgumentError("`gradient` needs a real number, not a $(typeof(val)); reduce it, or use `pullback`"))
    end
    gradients = back(one(primal(val)))
    retire!(back.tape)
    return gradients
end

"""
    gradient(f, args...)

A tuple with the gradient of the real number `f(args...)` for each argument. Arguments are numbers,
arrays, and structs, closures, tuples or `Dict`s of them. An array's gradient is a dense array of its type, size
and element type, on the same device. A struct's is a named tuple. Integers get `nothing`. Calls may nest.

    gradient(x -> sum(abs2, x) - tr(x), zeros(2, 2))  # ([-1.0 0.0; 0.0 -1.0],)
"""
gradient(@nospecialize(f), args::Vararg{Any,N}) where {N} = recording(slopes, f, args, false)

"""
    jacobian(f, args...)

A tuple with a matrix for each array among the arguments, on its device: row `i` is the gradient of element `i` of
`f(args...)`, which must be real. A number gets a vector, and anything else `nothing`.
"""
function jacobian(f, args...)
    y, back = recording(tuple, f, args, false)
    if !(y isa Union{Real,AbstractArray{<:Real}})
        throw(ArgumentError("`jacobian` needs a real number or an array of them, not a $(typeof(y))"))
    end
    like = Like(y)
    tables = map(back.inputs) do x
        x isa Variable || return nothing
        shape = x.value isa Number ? (length(y),) : (length(y), length(x.value))
        device = x.value isa AbstractArray ? x.value : y isa AbstractArray ? y : Bool[]
        table = Like(similar(prototype(device), eltype(x.value)), shape)
        return buffer(table, back.tape.nested ? lifted(0.0) : false)
    end
    for i in 1:length(y)
        rows = back(buffer(like, Broadcasted(selected, (one(tangenttype(like)), isonly(i, size(y))))))
        foreach(tables, rows) do table, row
            table === nothing || (view(table, i:i, :) .= row isa Number ? row : reshape(row, 1, :))
        end
    end
    return map(simplest, tables)
end

isonly(i::Int, size::Dims) = size === () ? true : Broadcasted(==, (LinearIndices(size), i))

"""
    hessian(f, x)

The matrix of second derivatives of the real number `f(x)`, by the elements of the real array `x`, on its device.
For a number `x` it is a number.
"""
function hessian(f, x)
    if !(x isa Union{AbstractFloat,AbstractArray{<:AbstractFloat}})
        throw(ArgumentError("`hessian` needs a real float or an array of them, not a $(typeof(x))"))
    end
    return only((x isa Number ? gradient : jacobian)(x -> only(gradient(f, x)), x))
end
