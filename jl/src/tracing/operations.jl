# A word or rule on values of any kind: plain, traced, or dual.

const Plain = Union{Base.IEEEFloat,Integer,Complex{<:Base.IEEEFloat}}

"Call `f` on numbers."
@inline function element(f::Operation, xs::Vararg{Any,N}) where {N}
    xs isa Tuple{Vararg{Plain}} && return scalar(f, xs...)
    any(map(x -> x isa CarrierNumber, xs)) || return scalar(f, xs...)
    form(f) === nothing && return scalar(f, map(primal, xs)...)
    return carried(f, xs...)
end

@inline function carried(f::Operation, xs::Vararg{Any,N}) where {N}
    any(map(x -> x isa TracedNumber, xs)) || return applydual(f, xs...)
    any(map(x -> x isa DualNumber, xs)) && refuse_hidden()
    return recorded(f, map(variable, xs)...)
end

# These only move the parts of numbers about.
@inline element(::Primitive{:real}, x::Number) = real(x)
@inline element(::Primitive{:imag}, x::Number) = imag(x)
@inline element(::Primitive{:conj}, x::Number) = conj(x)
@inline element(::Primitive{:where}, condition, x, y) = ifelse(condition, promote(x, y)...)
@inline element(::Primitive{:full}, number, x) = element(op.cast, number, plaintype(typeof(x)))
@inline element(::Primitive{:cast}, x::Number, ::Type{T}) where {T} =
    convert(carrying(typeof(x), T), T <: Real ? real(x) : x)

"The type that has the precision of `T`, and carries what a number of type `C` does."
carrying(C::Type, T::Type) = T
carrying(::Type{Complex{C}}, T::Type) where {C<:Carrier} = carrying(C, T)
carrying(::Type{<:TracedReal}, T::Type) = tracedtype(T)

"Call `f` on numbers and arrays."
@inline function whole(f::Operation, args::Vararg{Any,N}) where {N}
    any(map(x -> x isa Union{Traced,DualNumber}, args)) || return evaluate(f, args...)
    form(f) === nothing && return ruleless(f, args...)
    args isa Tuple{Vararg{Union{Number,Type}}} && iselementwise(f) && return element(f, args...)
    any(map(x -> x isa Traced, args)) || return applydual(f, args...)
    any(map(x -> x isa DualNumber, args)) && refuse_hidden()
    return dynamic(recorded, f, operands(f, args)...)
end
@inline (f::Operation)(args::Vararg{Any,N}) where {N} = whole(f, args...)

iselementwise(f) = form(f) === Val(:elementwise) || f isa Union{Primitive{:where},Primitive{:conj},Primitive{:cast}}

operands(f, args::Tuple) = map(variable, args)

# Neither the value nor the step keeps the array, so it can still be written in place.
operands(::Primitive{:getindex}, (x, index)::Tuple{TracedArray,Tuple}) = (current(x), snapshot(index))

operands(::Primitive{:matmul}, (a, b)::Tuple{Array{<:Plain},TracedArray}) = (constant(a, b), variable(b))
operands(::Primitive{:matmul}, (a, b)::Tuple{TracedArray,Array{<:Plain}}) = (variable(a), constant(b, a))

function constant(x::Array, beside::TracedArray)
    node = nodeof(current(beside))
    return node !== nothing && islarge(eltype(x), size(x)) ? dynamic(snapshot, x, node) : copy(x)
end

const PREDICATES = (:equal, :not_equal, :less, :less_equal, :greater, :greater_equal, :isfinite, :isinf, :isnan,
    :iscomplex, :logical_not, :logical_and, :logical_or)

"A word without a rule either has no derivative, or is written with functions that take traced arrays."
ruleless(f::Operation, args...) = evaluate(f, args...)
ruleless(f::Union{(Primitive{word} for word in (PREDICATES..., :offsets))...}, args...) =
    evaluate(f, map(primal, args)...)
ruleless(::Primitive{:full}, number, like::Like) = op.broadcast(op.cast(number, eltype(like)), like)

function recorded(f::Operation, inputs::Vararg{Any,N}) where {N}
    y = record(f, inputs...)
    return traced(f isa Following && order(y.node) >= 2 ? dynamic(followed, f, y, inputs...)::typeof(y) : y)
end

@inline function record(f::Operation, inputs::Vararg{Any,N}) where {N}
    variables, statics = split_arguments(f, inputs)
    value = computing(f, innermost(variables), map(valueof, variables), statics)
    return record(value, variables) do Ω, given, targets
        RuleStep(f, pullbacks(f, Ω, given, statics), targets)
    end
end

@inline function computing(f::Operation, node, values::Tuple, statics::Tuple)
    form(f) === Val(:elementwise) || return evaluate(f, values..., statics...)
    return values isa Tuple{Vararg{Number}} ? scalar(f, values...) : mapped(node, Scalar(f), values...)
end
computing(::Primitive{:matmul}, node, (a, b)::NTuple{2,Matrix{T}}, ::Tuple) where {T<:Plain} =
    mul!(fresh(node, T, (size(a, 1), size(b, 2))), a, b)

struct RuleStep{F,D,T}
    f::F
    derivatives::D
    targets::T
end

"The rules that pass back -0.0 only for what was discarded."
const Discarding = Union{(Primitive{word} for word in (:getindex, :setindex, :addindex, :where, :copy, :cast,
    :broadcast, :reshape, :transpose, :flip, :concatenate, :sum, :mean, :max, :min, :trace, :diagonal, :cumsum))...}

function (step::RuleStep)(cotangents::Cotangents, Δ)
    map(step.derivatives, step.targets) do derivative, to
        (derivative === nothing || to === nothing || to.slot == 0) && return
        derivative.formula === unchanged && return accumulate!(cotangents, to, unowned(Δ))
        if form(step.f) === Val(:elementwise) && length(step.targets) == 1 && Δ isa Owned{<:AbstractArray{<:Plain}}
            (; formula, saved) = derivative
            return accumulate!(cotangents, to, Conjugated(formula), (Δ.buffer, saved...), true)
        end
        passed!(cotangents, to, step.f, pulled(form(step.f), derivative, unowned(Δ)))
    end
    return
end

function passed!(cotangents::Cotangents, to::Target, f::Operation, Δ)
    # A product is a new array, and BLAS starts its sums from +0.0.
    f isa Primitive{:matmul} && !(Δ isa Traced) && return accumulate!(cotangents, to, Owned(Δ))
    return accumulate!(cotangents, to, f isa Discarding || form(f) === Val(:elementwise) ? Δ : dynamic(kept, Δ))
end

"A cotangent in which no zero counts as discarded."
kept(Δ) = Δ isa Union{Number,AbstractArray} ? computed.(Δ) : Δ
