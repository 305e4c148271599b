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
        @eval @inline Base.$spelling(x::Carrier) = $f(x)
        word.name in (:negative, :cbrt, :floor, :ceil, :trunc, :rint) && continue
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
Base.sinpi(x::Carrier) = sin(π * x)
Base.cospi(x::Carrier) = cos(π * x)
Base.deg2rad(x::Carrier) = x * deg2rad(one(primal(x)))
Base.rad2deg(x::Carrier) = x * rad2deg(one(primal(x)))

for f in (:(==), :<, :<=, :isless, :isequal), (X, Y) in ((Carrier, Carrier), (Carrier, Real), (Real, Carrier),
    (Carrier, AbstractFloat), (AbstractFloat, Carrier), (Carrier, AbstractIrrational), (AbstractIrrational, Carrier))
    @eval @inline Base.$f(x::$X, y::$Y) = $f(primal(x), primal(y))
end
for f in (:isfinite, :isinf, :isnan, :isinteger, :signbit, :eps)
    @eval @inline Base.$f(x::Carrier) = $f(primal(x))
end
for f in (:floor, :ceil, :trunc, :round)
    @eval Base.$f(::Type{I}, x::Carrier) where {I<:Integer} = $f(I, primal(x))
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
@inline Dual{T,N}(x::Real) where {T,N} = dual(convert(T, x), ntuple(_ -> false, Val(N)))
@inline Dual{T,N}(x::Dual) where {T,N} = dual(convert(T, x.value), x.partials)

Base.promote_rule(::Type{TracedReal{T}}, ::Type{S}) where {T,S<:Real} = TracedReal{promote_type(T, S)}
Base.promote_rule(::Type{TracedReal{T}}, ::Type{TracedReal{S}}) where {T,S} = TracedReal{promote_type(T, S)}
Base.promote_rule(::Type{Dual{T,N}}, ::Type{S}) where {T,N,S<:Real} = Dual{promote_type(T, S),N}
Base.promote_rule(::Type{Dual{T,N}}, ::Type{Dual{S,N}}) where {T,S,N} = Dual{promote_type(T, S),N}
Base.promote_rule(::Type{Dual{T,N}}, ::Type{TracedReal{S}}) where {T,S,N} = refuse_hidden()
Base.promote_rule(::Type{TracedReal{S}}, ::Type{Dual{T,N}}) where {T,S,N} = refuse_hidden()

# `Float32(x)` changes the precision and keeps the derivative. `convert` could only drop it.
Base.float(x::Carrier) = x
Base.float(C::Type{<:Carrier}) = C
for T in (Float16, Float32, Float64)
    @eval (::Type{$T})(x::TracedReal) = TracedReal{$T}(x)
    @eval @inline (::Type{$T})(x::Dual{<:Real,N}) where {N} = Dual{$T,N}(x)
end
Base.convert(::Type{T}, x::Carrier) where {T<:AbstractFloat} = throw(ArgumentError(
    "converting a traced number to a float would drop its gradient; do not store it in an array of floats"))
