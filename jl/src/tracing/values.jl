# What a function under `gradient` gets in place of floats and arrays of them.

"A float that carries a derivative: on a tape, or as a dual number inside a broadcast."
abstract type Carrier <: AbstractFloat end
const CarrierNumber = Union{Carrier,Complex{<:Carrier}}

struct TracedReal{T<:Real} <: Carrier
    variable::Variable{T}
    TracedReal{T}(variable::Variable{T}) where {T} = new{T}(variable)
end

"A traced complex number is a `Complex` of two traced reals, so that Base's arithmetic applies."
const TracedNumber = Union{TracedReal,Complex{<:TracedReal}}

"""
What a function under `gradient` gets in place of an array. Its elements are traced numbers. A write gives it a
new variable. One that has a window, such as a view, reads and writes the array that the window looks into.
"""
mutable struct TracedArray{E<:TracedNumber,N} <: AbstractArray{E,N}
    variable::Any  # with a window, what was read last
    size::Dims{N}
    window::Any
    shared::Bool   # whether anything else refers to the plain array, which must then be copied before a write
    version::Int   # the count of writes; with a window, that of the array behind it when it was read
    reads::Int     # the count of reads, through windows too
    unwrapped::Bool  # whether it stands for an argument that was a wrapper
    TracedArray{E,N}(variable, size, window, shared) where {E,N} =
        new{E,N}(variable, size, window, shared, 0, 0, false)
end
const TracedVector = TracedArray{<:TracedNumber,1}
const TracedMatrix = TracedArray{<:TracedNumber,2}

Base.size(x::TracedArray) = x.size

# `v'` is LinearAlgebra's own wrapper, since that tells a row from a matrix by its type.
const TracedRow = Union{Adjoint{<:TracedNumber,<:TracedVector},Transpose{<:TracedNumber,<:TracedVector}}

const Traced = Union{TracedNumber,AbstractArray{<:TracedNumber}}

tracedtype(T::Type{<:Real}) = TracedReal{T}
tracedtype(::Type{Complex{T}}) where {T} = Complex{TracedReal{T}}
plaintype(::Type{TracedReal{T}}) where {T} = T
plaintype(::Type{Complex{C}}) where {C<:Carrier} = Complex{plaintype(C)}

traced(x::Variable{T}) where {T<:Real} = TracedReal{T}(x)
traced(x::Variable{<:Complex}) = Complex(traced(record(op.real, x)), traced(record(op.imag, x)))
traced(x::Variable{<:AbstractArray{T,N}}; shared::Bool = true) where {T,N} =
    TracedArray{tracedtype(T),N}(x, size(x.value), nothing, shared)

"`x` traced, although it may be a constant. The result shares no memory that will be written."
function lifted(x)
    input = variable(x)
    return dynamic(traced, input isa Variable ? input : Variable(dynamic(float, input), nothing))
end

"`x` as a function would get it: traced only if it is on a tape."
lowered(x) = nodeof(x) === nothing ? valueof(x) : dynamic(traced, x)

order(x::TracedReal) = order(x.variable.node)

primal(x::TracedReal) = x.variable.value
primal(x::Complex{<:Carrier}) = Complex(primal(real(x)), primal(imag(x)))
primal(x::TracedArray) = dynamic(live, current(x)).value
primal(x::AbstractArray{<:TracedNumber}) = valueof(variable(x))

"`x` with its derivative, but with `value`, which is the same but for rounding."
@inline exactly(value, x::Real) = oftype(x, value)
@inline exactly(value, x::TracedReal{T}) where {T} = traced(Variable(convert(T, value), x.variable.node))
@inline exactly(value, z::Complex) = Complex(exactly(real(value), real(z)), exactly(imag(value), imag(z)))

prototype(x::TracedArray) = dynamic(prototype, root(x).variable.value)

"The variable of `x`, for a step to keep. A constant is copied, since its owner may overwrite it."
variable(x) = snapshot(x)
variable(x::Variable) = x
variable(x::TracedReal) = x.variable
variable(x::TracedArray) = (x.shared = true; current(x))
variable(x::TracedRow) = variable(asmatrix(x))

snapshot(x) = x
snapshot(x::Tuple) = map(snapshot, x)
snapshot(x::AbstractArray{<:Number}) = isbits(x) ? x : x isa DenseArray ? copy(x) : dynamic(evaluate, op.copy, x)

function variable(z::Complex{<:TracedReal})
    return record(primal(z), (variable(real(z)), variable(imag(z)))) do _, _, targets
        (cotangents, Δ) -> map((to, part) -> accumulate!(cotangents, to, part), targets, reim(unowned(Δ)))
    end
end

# An ordinary array may hold traced numbers, as when a comprehension made it.
function variable(x::AbstractArray)
    (isbitstype(eltype(x)) || !any(element -> element isa TracedNumber, x)) && return snapshot(x)
    return dynamic(packing, x)
end

function packing(x::AbstractArray)
    elements = vec(Any[variable(element) for element in x])
    return record(concrete(reshape(map(valueof, elements), size(x))), elements) do _, _, targets
        (cotangents, Δ) -> foreach((to, part) -> accumulate!(cotangents, to, part), targets, unowned(Δ))
    end
end

"Whether a traced value is anywhere inside `x`: in a container, or among what a closure captured."
holdstraced(@nospecialize(x)) = !isbits(x) && holds(part -> part isa Traced, x)

"What has no numbers of the user's inside, whatever its fields may be."
const Opaque = Union{Type,Module,Symbol,String,Core.TypeName,Method,Task,IO,Tape,TapeNode}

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
