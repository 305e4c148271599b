# Base's functions on numbers that carry a derivative, each through its rule.

const CarrierNumber = Union{Carrier,Complex{<:Carrier}}

@inline function (f::Operation)(args::Vararg{Any,N}) where {N}
    if any(map(x -> x isa Traced, args))
        any(x -> x isa DualNumber, args) && refuse_hidden()
        result = traced(record(f, args...))
        # Base's generic code asks inference for element types, so scalar arithmetic must have one.
        all(map(x -> x isa Number, args)) || return result
        return result::tracedtype(typeof(evaluate(f, map(primal, args)...)))
    end
    return any(map(x -> x isa DualNumber, args)) ? applydual(f, args...) : evaluate(f, args...)
end

refuse_hidden() = throw(ArgumentError(
    "a broadcast function reached a traced value through a global or a container; pass it as an argument"))

"Base's functions that have an elementwise rule of one operand."
const UNARY_FUNCTIONS = Function[]

const PREDICATES = (:equal, :not_equal, :less, :less_equal, :greater, :greater_equal, :isfinite, :isinf, :isnan)

for ((spelling, count), word) in NATIVE
    word.kind === :elementwise && isdefined(Base, spelling) && word.slots in ("v", "vv") || continue
    word.name in (PREDICATES..., :logical_not, :logical_and, :logical_or, :real, :imag, :conj) && continue
    f = Primitive{word.name}()
    if count == 1
        push!(UNARY_FUNCTIONS, getglobal(Base, spelling))
        word.name in (:floor, :ceil, :trunc, :rint) && continue  # `round` below serves them all
        @eval @inline Base.$spelling(x::Carrier) = $f(x)
        word.name in (:negative, :cbrt) && continue
        @eval @inline Base.$spelling(x::Complex{<:Carrier}) = $f(x)
    else
        for (X, Y) in ((Carrier, Carrier), (Carrier, Real), (Real, Carrier))
            @eval @inline Base.$spelling(x::$X, y::$Y) = $f(x, y)
        end
    end
end

# Base has powers for each kind of exponent, so each needs its own method here.
for X in (Carrier, Complex{<:Carrier}), Y in (Bool, Integer, Rational, Complex, Complex{<:Carrier})
    @eval @inline Base.:^(x::$X, y::$Y) = op.power(x, y)
end
for (X, Y) in ((Complex{<:Carrier}, Real), (Complex{<:Carrier}, Carrier), (Complex, Carrier),
    (Complex, Complex{<:Carrier}), (Real, Complex{<:Carrier}))
    @eval @inline Base.:^(x::$X, y::$Y) = op.power(x, y)
end
Base.:^(::Irrational{:ℯ}, x::Carrier) = exp(x)
@inline Base.literal_pow(::typeof(^), x::CarrierNumber, ::Val{2}) = op.square(x)
@inline Base.abs2(x::Carrier) = op.square(x)

Base.sincos(x::Carrier) = (sin(x), cos(x))

"`x`, moved by a rounding to the value that Base gives."
@inline exactly(value, x::Carrier) = x + ifelse(value == primal(x), zero(value), value - primal(x))

# Base's own methods return constants at the special angles.
for f in (:sin, :cos, :tan)
    degrees, turns = Symbol(f, :d), Symbol(f, :pi)
    @eval @inline Base.$degrees(x::Carrier) = exactly($degrees(primal(x)), $f(deg2rad(rem(x, 360))))
    @eval @inline Base.$turns(x::Carrier) = exactly($turns(primal(x)), $f(π * rem(x, 2)))
end
Base.sincosd(x::Carrier) = (sind(x), cosd(x))
Base.sincospi(x::Carrier) = (sinpi(x), cospi(x))
Base.cispi(x::Carrier) = Complex(cospi(x), sinpi(x))
Base.exp10(x::Carrier) = exactly(exp10(primal(x)), oftype(primal(x), 10)^x)
Base.ldexp(x::Carrier, n::Integer) = x * ldexp(one(primal(x)), n ÷ 2) * ldexp(one(primal(x)), n - n ÷ 2)
Base.fma(x::T, y::T, z::T) where {T<:Carrier} = exactly(fma(primal(x), primal(y), primal(z)), x * y + z)
for f in (:mod2pi, :nextfloat, :prevfloat)
    @eval Base.$f(x::Carrier) = exactly($f(primal(x)), x)
end
Base.rem2pi(x::Carrier, mode::RoundingMode) = exactly(rem2pi(primal(x), mode), x)

"Near zero its two terms cancel, so there it is a series."
function Base.cosc(x::Carrier)
    t = π * x
    abs(t) < 0.5 || return (cospi(x) - sinpi(x) / t) / x
    return π * t * foldr((n, rest) -> (t * t * rest - 2n) / (2n * (2n + 1)), 1:8; init = zero(t))
end

Base.deg2rad(x::Carrier) = x * deg2rad(one(primal(x)))
Base.rad2deg(x::Carrier) = x * rad2deg(one(primal(x)))

for f in (:(==), :<, :<=, :isless, :isequal), (X, Y) in ((Carrier, Carrier), (Carrier, Real), (Real, Carrier),
    (Carrier, AbstractFloat), (AbstractFloat, Carrier), (Carrier, AbstractIrrational), (AbstractIrrational, Carrier))
    @eval @inline Base.$f(x::$X, y::$Y) = $(f === :(==) ? :(equals(x, y)) : :($f(primal(x), primal(y))))
end
for f in (:isfinite, :isinf, :isnan, :isinteger, :signbit, :eps)
    @eval @inline Base.$f(x::Carrier) = $f(primal(x))
end
for f in (:floor, :ceil, :trunc, :round)
    @eval Base.$f(::Type{I}, x::Carrier) where {I<:Integer} = $f(I, primal(x))
end
# `floor`, `ceil` and `trunc` with `digits` come here too, and so do `÷`, `fld` and `cld`.
for Mode in (RoundingMode, typeof(RoundNearestTiesAway), typeof(RoundNearestTiesUp), typeof(RoundFromZero))
    @eval Base.round(x::Carrier, mode::$Mode; keywords...) = oftype(x, round(primal(x), mode; keywords...))
end
for Mode in (RoundingMode, typeof(RoundDown), typeof(RoundUp), typeof(RoundToZero))
    @eval Base.div(x::T, y::T, mode::$Mode) where {T<:Carrier} = T(div(primal(x), primal(y), mode))
end
Base.hash(x::Carrier, h::UInt) = hash(primal(x), h)
Base.show(io::IO, x::Carrier) = print(io, "traced(", primal(x), ")")

valuetype(::Type{<:Union{TracedReal{T},Dual{T}}}) where {T} = T
for f in (:eps, :floatmin, :floatmax, :typemin, :typemax)
    @eval Base.$f(C::Type{<:Carrier}) = C($f(valuetype(C)))
end
Base.rtoldefault(C::Type{<:Carrier}) = Base.rtoldefault(valuetype(C))

TracedReal{T}(x::Real) where {T} = TracedReal{T}(variable(convert(T, x)))
TracedReal{T}(x::TracedReal) where {T} = primal(x) isa T ? x : op.cast(x, T)
@inline Dual{T,N,K}(x::Real) where {T,N,K} = dual(convert(T, x), ntuple(_ -> false, Val(N)), unstamped(K))
@inline Dual{T,N,K}(x::Dual) where {T,N,K} = dual(convert(T, x.value), x.partials, x.stamp)
(::Type{I})(x::Carrier) where {I<:Base.BitInteger} = I(primal(x))

Base.promote_rule(::Type{TracedReal{T}}, ::Type{S}) where {T,S<:Real} = TracedReal{promote_type(T, S)}
Base.promote_rule(::Type{TracedReal{T}}, ::Type{TracedReal{S}}) where {T,S} = TracedReal{promote_type(T, S)}
Base.promote_rule(::Type{Dual{T,N,K}}, ::Type{S}) where {T,N,K,S<:Real} = Dual{promote_type(T, S),N,K}
Base.promote_rule(::Type{Dual{T,N,K}}, ::Type{Dual{S,N,K}}) where {T,S,N,K} = Dual{promote_type(T, S),N,K}
Base.promote_rule(::Type{Dual{T,N,K}}, ::Type{TracedReal{S}}) where {T,S,N,K} = refuse_hidden()
Base.promote_rule(::Type{TracedReal{S}}, ::Type{Dual{T,N,K}}) where {T,S,N,K} = refuse_hidden()

# `Float32(x)` changes the precision and keeps the derivative. `convert` could only drop it.
Base.float(x::Carrier) = x
Base.float(C::Type{<:Carrier}) = C
for T in (Float16, Float32, Float64)
    @eval (::Type{$T})(x::TracedReal) = TracedReal{$T}(x)
    @eval @inline (::Type{$T})(x::Dual{<:Real,N,K}) where {N,K} = Dual{$T,N,K}(x)
end
Base.convert(::Type{T}, x::Carrier) where {T<:AbstractFloat} = throw(ArgumentError(
    "converting a traced number to a float would drop its gradient; make the buffer with " *
    "`similar(x)` or `zeros(eltype(x), n)`, and declare fields and variables as `Real`"))
