# The tape: a flat list of pullbacks, and the values that write to it.

struct Record
    like::Like
    inputs::Vector{Int}  # a slot per argument, 0 for a constant
    pullback::Any        # as from `rrule`; nothing for an input
end

# Where the argument's type is not known, Julia finds a function's method much sooner than a constructor's.
@noinline likeof(x) = Like(x)

mutable struct Tape
    const records::Vector{Record}
    open::Bool
end
Tape() = Tape(Record[], true)
Base.deepcopy_internal(tape::Tape, ::IdDict) = tape  # a copy of a traced value stays on its tape

"A value and its place on a tape. Only constants have no tape."
struct Variable
    value::Any
    tape::Union{Tape,Nothing}
    slot::Int
end

"A real number that carries a derivative: on a tape, or as a dual number inside a broadcast."
abstract type Carrier <: Real end

struct TracedReal{T<:Real} <: Carrier
    variable::Variable
    TracedReal{T}(variable::Variable) where {T} = new{T}(variable)
end

"A traced complex number is a `Complex` of two traced reals, so that Base's arithmetic applies."
const TracedNumber = Union{TracedReal,Complex{<:TracedReal}}

"What a function under `gradient` gets in place of an array. Its elements are traced numbers."
struct TracedArray{E<:TracedNumber,N} <: AbstractArray{E,N}
    variable::Variable
end
const TracedVector = TracedArray{<:TracedNumber,1}
const TracedMatrix = TracedArray{<:TracedNumber,2}

# `v'` stays a wrapper, since LinearAlgebra tells a row from a matrix by its type.
const TracedRow = Union{Adjoint{<:TracedNumber,<:TracedVector},Transpose{<:TracedNumber,<:TracedVector}}

const Traced = Union{TracedNumber,AbstractArray{<:TracedNumber}}

"Whether a traced value is anywhere inside `x`: in a container, or among what a closure captured."
holdstraced(@nospecialize(x)) = !isbits(x) && holds(part -> part isa Traced, x)

"What has no numbers of the user's inside, whatever its fields may be."
const Opaque = Union{Type,Module,Symbol,String,Core.TypeName,Method,Task,IO}

"Whether `x`, or anything inside it, passes `test`."
function holds(@nospecialize(test), @nospecialize(x), seen = Base.IdSet{Any}())
    test(x) && return true
    isflat = x isa DenseArray && isbitstype(eltype(x))
    (isflat || x isa Union{Opaque,Traced} || x in seen) && return false
    ismutable(x) && push!(seen, x)
    parts = x isa DenseArray ? (x[i] for i in eachindex(x) if isassigned(x, i)) :
            (getfield(x, i) for i in 1:nfields(x) if isdefined(x, i))
    return any(part -> holds(test, part, seen), parts)
end

tracedtype(T::Type{<:Real}) = TracedReal{T}
tracedtype(::Type{Complex{T}}) where {T} = Complex{TracedReal{T}}

function traced(variable::Variable)
    x = variable.value
    x isa AbstractArray && return TracedArray{tracedtype(eltype(x)),ndims(x)}(variable)
    x isa Real && return TracedReal{typeof(x)}(variable)
    return Complex(traced(record(op.real, variable)), traced(record(op.imag, variable)))
end

"The plain value of `x`."
primal(x) = x
primal(x::TracedReal{T}) where {T} = x.variable.value::T
primal(x::Complex{<:Carrier}) = Complex(primal(real(x)), primal(imag(x)))
primal(x::TracedArray) = x.variable.value
primal(x::AbstractArray{<:TracedNumber}) = variable(x).value

variable(x) = Variable(x, nothing, 0)
variable(x::Variable) = x
variable(x::Union{TracedReal,TracedArray}) = x.variable
variable(x::Complex{<:TracedReal}) = record(op.add, real(x), record(op.multiply, imag(x), im))
variable(x::TracedRow) = variable(asmatrix(x))

# An ordinary array may hold traced numbers, as when a comprehension made it.
function variable(x::AbstractArray)
    (isbitstype(eltype(x)) || !any(element -> element isa TracedNumber, x)) && return Variable(x, nothing, 0)
    elements = vec(Variable[variable(element) for element in x])
    value = concrete(reshape([element.value for element in elements], size(x)))
    return record(value, elements, Δ -> [NoTangent(); vec(Δ)])
end

function record(@nospecialize(value), inputs::Vector{Variable}, @nospecialize(pullback))
    tape = nothing
    for input in inputs
        input.tape === nothing && continue
        if !input.tape.open
            throw(ArgumentError("a traced value outlived its `gradient` call; return it from the function instead"))
        elseif tape !== nothing && tape !== input.tape
            throw(ArgumentError(NESTED))
        end
        tape = input.tape
    end
    tape === nothing && return Variable(value, nothing, 0)
    push!(tape.records, Record(likeof(value), Int[input.slot for input in inputs], pullback))
    return Variable(value, tape, length(tape.records))
end

const NESTED = "`gradient` is first order in Julia: it cannot run inside another `gradient`"

"A constant as it is now: its owner may overwrite it before the pullback runs."
snapshot(x) = x
snapshot(x::Tuple) = map(snapshot, x)
snapshot(x::AbstractArray{<:Number}) = isbits(x) ? x : evaluate(op.copy, x)

function record(f::Operation, @nospecialize(args...))
    inputs = Variable[variable(x) for x in args]
    values = Any[input.tape === nothing ? snapshot(input.value) : input.value for input in inputs]
    result = rrule(f, values...)
    result === nothing && throw(ArgumentError("`$f` has no rule; is DeviceRules loaded?"))
    return record(result[1], inputs, result[2])
end

function input!(tape::Tape, @nospecialize(x))
    push!(tape.records, Record(likeof(x), Int[], nothing))
    return Variable(x, tape, length(tape.records))
end
