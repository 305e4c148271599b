# Base's functions on numbers that carry a derivative, each through its rule.

"Base's functions that have an elementwise rule of one operand."
const UNARY_FUNCTIONS = Function[]

"`word` of numbers, where Base's `f` has its say outside the domain: on the host, it throws."
struct Checked{F,W} <: Function
    f::F
    word::W
end
@inline function (checked::Checked)(xs::Vararg{Any,N}) where {N}
    values = map(primal, xs)
    isoutside(checked.word, values...) && checked.f(values...)
    return guarded(checked.word, element(checked.word, xs...))
end

for ((spelling, count), word) in NATIVE
    word.kind === :elementwise && isdefined(Base, spelling) && word.slots in ("v", "vv") || continue
    word.name in (PREDICATES..., :real, :imag, :conj, :power) && continue
    f = getglobal(Base, spelling)
    handler = Checked(f, Primitive{word.name}())
    count == 2 && (claim(handler, f, either(Carrier, Real)...); continue)
    push!(UNARY_FUNCTIONS, f)
    word.name in (:floor, :ceil, :trunc, :rint) && continue  # `round` below serves them all
    haskey(OUTSIDE, word.name) || @eval wordof(::typeof($f)) = $(handler.word)
    claim(handler, f, (Carrier,))
    word.name in (:negative, :cbrt) || claim(handler, f, (Complex{<:Carrier},))
end

# Base has powers for each kind of exponent, so each needs its own method here.
let power = (x, y) -> x === ℯ ? exp(y) : Checked(^, op.power)(x, y), Z = Complex{<:Carrier}
    signatures = [(X, Y) for X in (Carrier, Z) for Y in (Bool, Integer, Rational, Real, Carrier, Complex, Z)]
    claim(power, ^, signatures..., (Real, Carrier), (Complex, Carrier), (Complex, Z), (Real, Z))
end
@inline Base.literal_pow(::typeof(^), x::CarrierNumber, ::Val{2}) = op.square(x)
@inline Base.abs2(x::Carrier) = op.square(x)

Base.sincos(x::Carrier) = (sin(x), cos(x))

# Base's own methods return constants at the special angles.
for f in (:sin, :cos, :tan)
    degrees, turns = Symbol(f, :d), Symbol(f, :pi)
    @eval @inline Base.$degrees(x::Carrier) = exactly($degrees(primal(x)), $f(deg2rad(rem(x, 360))))
    @eval @inline Base.$turns(x::Carrier) = exactly($turns(primal(x)), $f(π * rem(x, 2)))
end
Base.cotd(x::Carrier) = exactly(cotd(primal(x)), cosd(x) / sind(x))
for f in (:sin, :cos)
    turns = Symbol(f, :pi)
    @eval Base.$turns(z::Complex{<:Carrier}) = exactly($turns(primal(z)), $f(π * Complex(rem(real(z), 2), imag(z))))
end
Base.sincosd(x::Carrier) = (sind(x), cosd(x))
Base.sincospi(x::CarrierNumber) = (sinpi(x), cospi(x))
Base.cispi(x::Carrier) = Complex(cospi(x), sinpi(x))
Base.cispi(z::Complex{<:Carrier}) = cispi(real(z)) * exp(-π * imag(z))
Base.exp10(x::Carrier) = exactly(exp10(primal(x)), oftype(primal(x), 10)^x)
Base.ldexp(x::Carrier, n::Integer) = x * ldexp(one(primal(x)), n ÷ 2) * ldexp(one(primal(x)), n - n ÷ 2)
Base.fma(x::T, y::T, z::T) where {T<:Carrier} = exactly(fma(primal(x), primal(y), primal(z)), x * y + z)
for f in (:mod2pi, :nextfloat, :prevfloat)
    @eval Base.$f(x::Carrier) = exactly($f(primal(x)), x)
end
Base.significand(x::Carrier) = ldexp(x, -exponent(x))
Base.frexp(x::Carrier) = (n = last(frexp(primal(x))); (ldexp(x, -n), n))
Base.rem2pi(x::Carrier, mode::RoundingMode) = exactly(rem2pi(primal(x), mode), x)

# Near zero these are quotients of small numbers, so there they are series.
function Base.sinc(x::CarrierNumber)
    t = π * x
    abs(t) < 0.5 || return exactly(sinc(primal(x)), sinpi(x) / t)
    return foldr((n, rest) -> 1 - t * t * rest / (2n * (2n + 1)), 1:8; init = one(t))
end
function Base.cosc(x::CarrierNumber)
    t = π * x
    abs(t) < 0.5 || return (cospi(x) - sinpi(x) / t) / x
    return π * t * foldr((n, rest) -> (t * t * rest - 2n) / (2n * (2n + 1)), 1:8; init = zero(t))
end

Base.deg2rad(x::Carrier) = x * deg2rad(one(primal(x)))
Base.rad2deg(x::Carrier) = x * rad2deg(one(primal(x)))

for f in (==, <, <=, isless, isequal, cmp)
    claim(f === (==) ? equals : (x, y) -> f(primal(x), primal(y)), f, either(Carrier, Real)...)
end
for f in (:isfinite, :isinf, :isnan, :isinteger, :signbit, :eps, :exponent, :issubnormal, :precision)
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
Base.show(io::IO, x::Carrier) = show(io, primal(x))
Base.print(io::IO, x::Carrier) = print(io, primal(x))

for f in (:eps, :floatmin, :floatmax, :maxintfloat, :typemin, :typemax)
    @eval Base.$f(C::Type{<:Carrier}) = C($f(plaintype(C)))
end
Base.precision(C::Type{<:Carrier}) = precision(plaintype(C))
Base.rtoldefault(C::Type{<:Carrier}) = Base.rtoldefault(plaintype(C))

TracedReal{T}(x::Real) where {T} = TracedReal{T}(Variable(convert(T, x), nothing))
TracedReal{T}(x::TracedReal) where {T} = primal(x) isa T ? x : recorded(op.cast, variable(x), T)
TracedReal{T}(x::Dual) where {T} = refuse_hidden()
@inline Dual{T,N,K}(x::Real) where {T,N,K} = Seed{-1,N}()(convert(T, x), unstamped(K))
@inline Dual{T,N,K}(x::Dual) where {T,N,K} = dual(convert(T, x.value), x.partials, x.stamp)
Dual{T,N,K}(x::TracedReal) where {T,N,K} = refuse_hidden()
TracedReal{T}(x::Rational) where {T} = TracedReal{T}(convert(T, x))
Dual{T,N,K}(x::Rational) where {T,N,K} = Dual{T,N,K}(convert(plaintype(T), x))
(::Type{I})(x::Carrier) where {I<:Base.BitInteger} = I(primal(x))
for I in (Integer, Signed, Unsigned)
    @eval (::Type{$I})(x::Carrier) = $I(primal(x))
end

# A range of floats has twice their precision inside, which no traced number fits.
const FloatRange = StepRangeLen{<:Base.IEEEFloat}
claim((x, r) -> x .* r, *, (TracedReal, FloatRange), (FloatRange, TracedReal))
claim((r, x) -> r ./ x, /, (FloatRange, TracedReal))

Base.promote_rule(::Type{TracedReal{T}}, ::Type{S}) where {T,S<:Real} = TracedReal{promote_type(T, S)}
Base.promote_rule(::Type{TracedReal{T}}, ::Type{TracedReal{S}}) where {T,S} = TracedReal{promote_type(T, S)}
Base.promote_rule(::Type{Dual{T,N,K}}, ::Type{S}) where {T,N,K,S<:Real} = Dual{promote_type(T, S),N,K}
Base.promote_rule(::Type{Dual{T,N,K}}, ::Type{Dual{S,N,K}}) where {T,S,N,K} = Dual{promote_type(T, S),N,K}
Base.promote_rule(::Type{Dual{T,N,K}}, ::Type{TracedReal{S}}) where {T,S,N,K} = refuse_hidden()
Base.promote_rule(::Type{TracedReal{S}}, ::Type{Dual{T,N,K}}) where {T,S,N,K} = refuse_hidden()

Base.promote_rule(::Type{BigFloat}, ::Type{TracedReal{T}}) where {T} = TracedReal{BigFloat}

# `Float32(x)` changes the precision and keeps the derivative. `convert` could only drop it.
for T in (Float16, Float32, Float64)
    @eval @inline (::Type{$T})(x::Carrier) = element(op.cast, x, $T)
    @eval @inline (::Type{Complex{$T}})(x::Carrier) = complex($T(x))
    @eval @inline (::Type{Complex{$T}})(z::Complex{<:Carrier}) = complex($T(real(z)), $T(imag(z)))
    @eval Base.convert(::Type{Complex{$T}}, z::CarrierNumber) = complex(convert($T, real(z)), convert($T, imag(z)))
end
function Base.convert(::Type{T}, x::Carrier) where {T<:Union{Base.IEEEFloat,BigFloat}}
    return x isa TracedReal && x.variable.node === nothing ? convert(T, primal(x)) : refuse_float()
end

refuse_float() = throw(ArgumentError(
    "converting a traced number to a float would drop its gradient; make the buffer with " *
    "`similar(x)` or `zeros(eltype(x), n)`, and declare fields and variables as `Real`"))

# Nested dual numbers pass through all that these files define: functions, closures, and methods of Base's.
let files = ("latency.jl", "discards.jl", "loops.jl", "duals.jl", "operations.jl", "lengths.jl", "claim.jl",
        "numbers.jl")
    home = @__MODULE__
    defined = [getglobal(home, name) for name in names(home; all = true) if isdefined(home, name)]
    for F in [filter(F -> F isa Type && F <: Function, defined); Type{<:Dual}; typeof.([UNARY_FUNCTIONS; +; *; /; ^])]
        found = [match.method for match in Base._methods_by_ftype(Tuple{F,Vararg{Any}}, -1, Base.get_world_counter())]
        unlimited(filter(method -> method.module === home && basename(string(method.file)) in files, found))
    end
end
