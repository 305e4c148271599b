# Dual numbers carry the rules through a user's scalar function, inside one broadcast on the device.

struct Dual{T<:Real,N} <: Carrier
    value::T
    partials::NTuple{N,T}
end

const DualNumber{N} = Union{Dual{<:Real,N},Complex{<:Dual{<:Real,N}}}

primal(x::Dual) = x.value

@inline partial(x::Dual, j::Int) = x.partials[j]
@inline partial(x::Complex{<:Dual}, j::Int) = Complex(partial(real(x), j), partial(imag(x), j))

@inline dual(value::Real, partials::Tuple) = Dual(value, map(p -> oftype(value, real(p)), partials))
@inline dual(value::Complex, partials::Tuple) =
    Complex(dual(real(value), partials), dual(imag(value), map(imag, partials)))

@inline width(x::Dual{<:Real,N}, rest...) where {N} = Val(N)
@inline width(x::Complex{<:Dual}, rest...) = width(real(x))
@inline width(x, rest...) = width(rest...)

# A zero partial means "does not depend on that input", so it stays zero even through an infinite slope.
@inline carried(derivative, x, j::Int, Ω) = zero(Ω)
@inline function carried(derivative::Derivative, x::DualNumber, j::Int, Ω)
    ẋ = partial(x, j)
    return ifelse(iszero(ẋ), zero(Ω), scalar(op.cast, derivative.formula(ẋ, derivative.saved...), typeof(Ω)))
end

"The dual of `Ω`, by the chain rule."
@inline chained(Ω, derivatives::Tuple, args::Tuple) =
    dual(Ω, ntuple(j -> +(map((d, x) -> carried(d, x, j, Ω), derivatives, args)...), width(args...)))

@inline function applydual(f::Operation, args::Vararg{Any,K}) where {K}
    values = map(primal, args)
    Ω = scalar(f, values...)
    return chained(Ω, forwards(form(f), f, Ω, values, ()), args)
end

"Makes an element dual in direction `J` of `N`. A complex one takes `J + 1` too."
struct Seed{J,N} <: Function end
@inline (::Seed{J,N})(x::Real) where {J,N} = dual(x, ntuple(==(J), Val(N)))
@inline (::Seed{J,N})(x::Complex) where {J,N} = Complex(Seed{J,N}()(real(x)), Seed{J + 1,N}()(imag(x)))

"From a result's cotangent and its dual, the cotangent of the input of type `T` that `Seed{J}` marked."
struct Harvest{J,T} <: Function end
@inline (::Harvest{J,T})(Δ, y) where {J,T<:Real} = real(conj(Δ) * partial(y, J))
@inline (::Harvest{J,Complex{T}})(Δ, y) where {J,T} = Complex(Harvest{J,T}()(Δ, y), Harvest{J + 1,T}()(Δ, y))

directions(T::Type) = T <: Complex ? 2 : 1
