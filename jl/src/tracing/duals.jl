# Dual numbers carry the rules through a user's scalar function, inside one broadcast on the device.
# Under nested calls they have a layer of partials for each tape, the innermost tape's last.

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

primal(x::Dual) = primal(x.value)
order(x::Dual) = 1 + (x.value isa Dual ? order(x.value) : 0)
plaintype(::Type{<:Dual{T}}) where {T} = plaintype(T)
carrying(::Type{Dual{V,N,S}}, T::Type) where {V,N,S} =
    T <: Real ? Dual{carrying(V, T),N,S} : Complex{Dual{carrying(V, real(T)),N,S}}

@inline exactly(value, x::Dual) = Dual(exactly(value, x.value), x.partials, x.stamp)

"`x` without its last layer of partials."
@inline stripped(x) = x
@inline stripped(x::Dual) = x.value
@inline stripped(x::Complex{<:Dual}) = Complex(real(x).value, imag(x).value)

@inline partials(ẋ::Real) = (ẋ,)  # a single one may be kept without its value
@inline partials(x::Dual) = x.partials
@inline partials(x::Complex{<:Dual}) = map(Complex, real(x).partials, imag(x).partials)

@inline dual(value::T, partials::Tuple, stamp) where {T<:Real} =
    Dual(value, each(p -> convert(T, real(p)), partials), stamp)
@inline dual(value::Complex, partials::Tuple, stamp) =
    Complex(dual(real(value), partials, stamp), dual(imag(value), map(imaginary, partials), stamp))
@inline imaginary(ẋ) = ẋ isa Real ? discarded(ẋ) : imag(ẋ)

@inline stamps() = ()
@inline stamps(x, rest...) = stamps(rest...)
@inline stamps(x::Dual, rest...) = (x.stamp, stamps(rest...)...)
@inline stamps(x::Complex{<:Dual}, rest...) = (real(x).stamp, imag(x).stamp, stamps(rest...)...)
@inline stampof(args...) = reduce(common, stamps(args...))

@inline width(x::Dual{<:Real,N}, rest...) where {N} = Val(N)
@inline width(x::Complex{<:Dual}, rest...) = width(real(x))
@inline width(x, rest...) = width(rest...)

"What an operand adds to the partials of the result."
@inline contribution(f, derivative, x) = nothing
@inline function contribution(f::F, (; formula, saved)::Derivative, x::DualNumber) where {F}
    partials(x) === () && return nothing
    parts = form(f) === Val(:general) ? each(ẋ -> following(ẋ, formula(ẋ, saved...)), partials(x)) :
            changed(formula, partials(x), saved)
    return f isa Primitive{:cbrt} ? parts : each(kinked, partials(x), parts)
end

# A stationary point and an infinite slope make a kink, as in `sqrt(x^2)`, and the gradient at a kink is 0.
# Only the cube root makes something smooth of them.
@inline kinked(ẋ, ẏ) = ifelse(iszero(primal(ẋ)) & isnan(ẏ), exactly(0, ẏ), ẏ)

@inline added(a, b) = a === nothing ? b : b === nothing ? a : each(+, a, b)
@inline added(a) = a
@inline added(a, b, c, rest...) = added(added(a, b), c, rest...)

"The dual of `Ω`, by the chain rule."
@inline function chained(f::F, Ω, derivatives::Tuple, args::Tuple) where {F}
    total = added(each((derivative, x) -> contribution(f, derivative, x), derivatives, args)...)
    return dual(Ω, total === nothing ? ntuple(Returns(discarded(Ω)), width(args...)) : total, stampof(args...))
end

@inline function applydual(f::Operation, args::Vararg{Any,K}) where {K}
    values = map(stripped, args)
    Ω = form(f) === Val(:elementwise) ? element(f, values...) : whole(f, values...)
    return chained(f, Ω, forwards(form(f), f, Ω, values, ()), args)
end

"Makes an element dual in direction `J` of `N`, or in none if `J` is negative. A complex one takes `J + 1` too."
struct Seed{J,N} <: Function end
@inline (::Seed{J,N})(x::Real, stamp = nothing) where {J,N} =
    Dual(x, oneof(one(x), discarded(x), J, Val(N)), stamp)
@inline (::Seed{J,N})(x::Complex, stamp = nothing) where {J,N} =
    Complex(Seed{J,N}()(real(x), stamp), Seed{J + 1,N}()(imag(x), stamp))

"`y` without its stamp, which must be that of its own element."
@inline own(y, stamp::Stamp) = y
@inline own(y::Dual, stamp::Stamp) = (common(y.stamp, stamp); Dual(y.value, y.partials, nothing))
@inline own(y::Complex, stamp::Stamp) = Complex(own(real(y), stamp), own(imag(y), stamp))

@inline oneof(unit, rest, j::Int, count::Val) = ntuple(k -> k == j ? unit : rest, count)

"Adds the layer of `seed` to those that `below` makes."
struct Layered{S,B} <: Function
    seed::S
    below::B
end
@inline (layered::Layered)(x, stamp = nothing) = layered.seed(layered.below(x), stamp)

struct Partial{J} <: Function end
@inline (::Partial{J})(y) where {J} = partials(y)[J]

"From a result's cotangent and its dual, the cotangent of the input of type `T` that `Seed{J}` marked."
struct Harvest{J,T} <: Function end
@inline (::Harvest{J,T})(Δ, y) where {J,T<:Real} = harvested(Δ, partials(y)[J])
@inline (::Harvest{J,Complex{T}})(Δ, y) where {J,T} = harvested(Δ, partials(y)[J], partials(y)[J+1])

@inline harvested(Δ, ẏ) = selected(following(ẏ, real(conj(Δ) * ẏ)), !isdiscarded(Δ))
@inline harvested(Δ, along_real, along_imag) = Complex(harvested(Δ, along_real), harvested(Δ, along_imag))

directions(T::Type) = T <: Complex ? 2 : 1
