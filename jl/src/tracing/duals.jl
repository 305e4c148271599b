# Dual numbers carry the rules through a user's scalar function, inside one broadcast on the device.

"The broadcast that a dual number belongs to, and its element of that. Zero stands for any."
struct Stamp
    broadcast::UInt32
    element::UInt32
end

"Only a user's function on the host can keep one for later, so only there is `S` a `Stamp`, and else `Nothing`."
struct Dual{T<:Real,N,S} <: Carrier
    value::T
    partials::NTuple{N,T}
    stamp::S
end

@inline common(::Nothing, ::Nothing) = nothing
@inline function common(a::Stamp, b::Stamp)
    agree(x, y) = (x == y) | (x == 0) | (y == 0)
    agree(a.broadcast, b.broadcast) & agree(a.element, b.element) || refuse_state()
    return Stamp(a.broadcast | b.broadcast, a.element | b.element)
end

@noinline refuse_state() = throw(ArgumentError(
    "the function of a broadcast, `map` or `sum` keeps a traced number between its calls; use a loop"))

unstamped(::Type{Nothing}) = nothing
unstamped(::Type{Stamp}) = Stamp(0, 0)

const DualNumber{N} = Union{Dual{<:Real,N},Complex{<:Dual{<:Real,N}}}

primal(x::Dual) = x.value

@inline partial(x::Dual, j::Int) = x.partials[j]
@inline partial(x::Complex{<:Dual}, j::Int) = Complex(partial(real(x), j), partial(imag(x), j))

@inline dual(value::Real, partials::Tuple, stamp) = Dual(value, map(p -> oftype(value, real(p)), partials), stamp)
@inline dual(value::Complex, partials::Tuple, stamp) =
    Complex(dual(real(value), partials, stamp), dual(imag(value), map(imag, partials), stamp))

@inline stamps() = ()
@inline stamps(x, rest...) = stamps(rest...)
@inline stamps(x::Dual, rest...) = (x.stamp, stamps(rest...)...)
@inline stamps(x::Complex{<:Dual}, rest...) = (real(x).stamp, imag(x).stamp, stamps(rest...)...)
@inline stampof(args...) = reduce(common, stamps(args...))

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
    dual(Ω, ntuple(j -> +(map((d, x) -> carried(d, x, j, Ω), derivatives, args)...), width(args...)),
        stampof(args...))

@inline function applydual(f::Operation, args::Vararg{Any,K}) where {K}
    values = map(primal, args)
    Ω = scalar(f, values...)
    return chained(Ω, forwards(form(f), f, Ω, values, ()), args)
end

"Makes an element dual in direction `J` of `N`. A complex one takes `J + 1` too."
struct Seed{J,N} <: Function end
@inline (::Seed{J,N})(x::Real, stamp = nothing) where {J,N} = dual(x, ntuple(==(J), Val(N)), stamp)
@inline (::Seed{J,N})(x::Complex, stamp = nothing) where {J,N} =
    Complex(Seed{J,N}()(real(x), stamp), Seed{J + 1,N}()(imag(x), stamp))

"From a result's cotangent and its dual, the cotangent of the input of type `T` that `Seed{J}` marked."
struct Harvest{J,T} <: Function end
@inline (::Harvest{J,T})(Δ, y) where {J,T<:Real} = real(conj(Δ) * partial(y, J))
@inline (::Harvest{J,Complex{T}})(Δ, y) where {J,T} = Complex(Harvest{J,T}()(Δ, y), Harvest{J + 1,T}()(Δ, y))

directions(T::Type) = T <: Complex ? 2 : 1
