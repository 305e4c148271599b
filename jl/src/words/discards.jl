# What an element that is not selected passes back must stay zero, even through an infinite slope. A zero that
# was computed must not, since the limit of that product can be anything. So the first is -0.0, which is also
# what adding leaves alone, and the second is always made +0.0.

@inline isdiscarded(x::Number) = false
@inline isdiscarded(x::AbstractFloat) = iszero(primal(x)) & signbit(primal(x))
@inline isdiscarded(x::Complex) = isdiscarded(real(x)) & isdiscarded(imag(x))

@inline discarded(x::Number) = oftype(x, -zero(primal(x)))
@inline computed(x::Number) = x + zero(primal(x))

"`y`, which was computed from the tangent `ẋ`."
@inline following(ẋ, y) = ifelse(isdiscarded(ẋ), discarded(y), computed(y))

@inline selected(ẋ, condition) = ifelse(condition, ẋ, discarded(ẋ))

"""
The `Δ` of an elementwise formula, as one tangent for each direction. The formula only scales, negates and selects
it, so it finds the slope once for all of them, and whatever else it returns is a discarded zero.
"""
struct Change{T<:Tuple}
    parts::T
end
Base.eltype(Δ::Change) = typeof(first(Δ.parts))

@inline scaled(f::F, Δ::Change) where {F} = Change(each(ẋ -> following(ẋ, f(ẋ)), Δ.parts))

@inline element(::Primitive{:negative}, Δ::Change) = scaled(-, Δ)
@inline element(::Primitive{:multiply}, Δ::Change, factor) = scaled(ẋ -> ẋ * factor, Δ)
@inline element(::Primitive{:multiply}, Δ::Change, factor::Bool) = element(op.where, factor, Δ, 0)
@inline element(::Primitive{:divide}, Δ::Change, divisor) = scaled(ẋ -> ẋ / divisor, Δ)
@inline element(::Primitive{:where}, condition, Δ::Change, _) = Change(each(ẋ -> selected(ẋ, condition), Δ.parts))
@inline element(::Primitive{:where}, condition, _, Δ::Change) = element(op.where, !condition, Δ, 0)
@inline element(::Primitive{:where}, condition, a::Change, b::Change) =
    Change(each((a, b) -> ifelse(condition, promote(a, b)...), a.parts, b.parts))

"What the elementwise `formula` makes of each of the tangents."
@inline function changed(formula::F, tangents::Tuple, saved::Tuple) where {F}
    result = formula(Change(tangents), saved...)
    return result isa Change ? result.parts : each(discarded, tangents)
end
