# `rrule` and `frule` for every rule: what a formula leaves to the engine.

@inline function split_arguments(f::Operation, args::Tuple)
    count = length(args) - nstatics(f)
    return ntuple(i -> args[i], count), ntuple(i -> args[count+i], nstatics(f))
end

"An elementwise formula is Δ times the partial. Its adjoint conjugates before and after."
struct Conjugated{F} <: Function
    formula::F
end
@inline (kernel::Conjugated)(Δ, saved::Vararg{Any,N}) where {N} =
    conjugate(only(changed(kernel.formula, (conjugate(Δ),), saved)))

@inline conjugate(ẋ) = ẋ isa Real ? ẋ : following(ẋ, conj(ẋ))

"An operand's cotangent, before it is fitted to the operand."
@inline pulled(form, derivative::Derivative, Δ) = derivative.formula(Δ, derivative.saved...)
@inline function pulled(::Val{:elementwise}, (; formula, saved)::Derivative, Δ)
    kernel = Conjugated(formula)
    return (Δ, saved...) isa Tuple{Vararg{Number}} ? kernel(Δ, saved...) : kernel.(Δ, saved...)
end

cotangent(form, derivative::Nothing, like::Like, Δ) = eltype(like) === Bool ? NoTangent() : ZeroTangent()
function cotangent(form, derivative::Derivative, like::Like, Δ)
    # A formula that ends in a symbolic cotangent must run now, for the caller to see that it can add in place.
    derivative.symbolic || return @thunk fit(like, pulled(form, derivative, Δ))
    result = pulled(form, derivative, Δ)
    return result isa AbstractThunk ? result : fit(like, result)
end

function rrule(f::Operation, args::Vararg{Any,N}) where {N}
    form(f) === nothing && return nothing
    operands, statics = split_arguments(f, args)
    Ω = evaluate(f, args...)
    derivatives, likes, result = pullbacks(f, Ω, operands, statics), map(Like, operands), Like(Ω)
    rest = map(_ -> NoTangent(), statics)
    function operation_pullback(deferred)
        Δ = unthunk(deferred)
        Δ isa AbstractZero && return (NoTangent(), map(_ -> Δ, likes)..., rest...)
        fitted = fit(result, Δ)
        return (NoTangent(), map((d, like) -> cotangent(form(f), d, like, fitted), derivatives, likes)..., rest...)
    end
    return Ω, operation_pullback
end

"The `Derivative`s that carry each operand's tangent forward."
forwards(::Val{:elementwise}, f, Ω, operands, statics) = pullbacks(f, Ω, operands, statics)
forwards(::Val{:general}, f, Ω, operands, statics) = pushforwards(f, Ω, operands, statics)

function frule(tangents, f::Operation, args...)
    form(f) === nothing && return nothing
    operands, statics = split_arguments(f, args)
    Ω = evaluate(f, args...)
    given = ntuple(length(operands)) do i
        ẋ = unthunk(tangents[i+1])
        return ẋ isa AbstractZero ? ẋ : fit(Like(operands[i]), ẋ)
    end
    tangent = pushforward(form(f), f, Ω, operands, statics, given)
    return Ω, tangent isa AbstractZero ? tangent : fit(Like(Ω), tangent)
end

function pushforward(::Val{:linear}, f, Ω, operands, statics, tangents)
    # An operand without an adjoint, such as a condition, is a coefficient of the linear map.
    inputs = map(pullbacks(f, Ω, operands, statics), operands, tangents) do derivative, x, ẋ
        derivative === nothing ? x : ẋ isa AbstractZero ? zerotangent(Like(x)) : ẋ
    end
    return evaluate(f, inputs..., statics...)
end

function pushforward(form, f, Ω, operands, statics, tangents)
    total = ZeroTangent()
    for (derivative, ẋ) in zip(forwards(form, f, Ω, operands, statics), tangents)
        (derivative === nothing || ẋ isa AbstractZero) && continue
        (; formula, saved) = derivative
        term = form === Val(:elementwise) ? formula.(ẋ, saved...) : formula(ẋ, saved...)
        total = total isa AbstractZero ? term : total .+ term
    end
    return total
end
