# The part of ChainRulesCore's protocol that the rules need, with the same meanings and no dependency.

"""
    rrule(f, args...) -> (value, pullback)

`pullback(Δ)` gives one cotangent for `f` and one for each argument. Without a rule, `nothing`.
"""
rrule(f, args...; keywords...) = nothing

"""
    frule((Δf, Δargs...), f, args...) -> (value, tangent)

Without a rule, `nothing`.
"""
frule(tangents, f, args...; keywords...) = nothing

"A `NoTangent` or a `ZeroTangent`."
abstract type AbstractZero end

"The tangent of something that cannot be perturbed, such as an index."
struct NoTangent <: AbstractZero end

"A tangent that is known to be zero."
struct ZeroTangent <: AbstractZero end

"A `Thunk` or an `InplaceableThunk`."
abstract type AbstractThunk end

"A tangent that is computed, by `f()`, only if `unthunk` asks for it."
struct Thunk{F} <: AbstractThunk
    f::F
end

"A thunk `val` that can also be added into a buffer without being built: `add!(buffer)` returns the buffer."
struct InplaceableThunk{F,T<:Thunk} <: AbstractThunk
    add!::F
    val::T
end

"`@thunk expression` defers the expression."
macro thunk(expression)
    return :(Thunk(() -> $(esc(expression))))
end

"The tangent that a thunk defers. Anything else is returned as it is."
unthunk(x) = x
unthunk(x::Thunk) = x.f()
unthunk(x::InplaceableThunk) = unthunk(x.val)

const Deferred = Union{AbstractZero,AbstractThunk}
const Immediate = Union{Number,AbstractArray}

plus(a, b) = a + b
plus(a::AbstractZero, b) = b
plus(a, b::AbstractZero) = a
plus(a::AbstractZero, b::AbstractZero) = a isa NoTangent || b isa NoTangent ? NoTangent() : a
times(a, b) = a * b
times(a::AbstractZero, b) = a
times(a, b::AbstractZero) = b
times(a::AbstractZero, b::AbstractZero) = a isa ZeroTangent ? a : b

for (A, B) in ((Deferred, Deferred), (Deferred, Immediate), (Immediate, Deferred))
    @eval Base.:+(a::$A, b::$B) = plus(unthunk(a), unthunk(b))
    @eval Base.:-(a::$A, b::$B) = a + -b
    @eval Base.:*(a::$A, b::$B) = times(unthunk(a), unthunk(b))
end
Base.:-(x::AbstractZero) = x
Base.:-(x::AbstractThunk) = -unthunk(x)
Base.iszero(::AbstractZero) = true
Base.broadcastable(x::AbstractZero) = Ref(x)
Base.broadcastable(x::AbstractThunk) = Base.broadcastable(unthunk(x))

const Floating = Union{AbstractFloat,Complex{<:AbstractFloat}}

"Whether `x` is of the type that `similar` gives, and so not a range or a wrapper such as `x'`."
isdense(x::AbstractArray) = x isa Array || typeof(x) === typeof(similar(x, ntuple(_ -> 0, ndims(x))))

iswritable(x) = false
iswritable(x::AbstractArray{<:Floating}) = x isa SubArray ? iswritable(parent(x)) : isdense(x)

"""
    add!!(x, y)

`x + y`, computed in `x` where `x` can hold it. Use the result: `x` may or may not have changed.
"""
add!!(x, y) = x + y
add!!(x, y::Thunk) = add!!(x, unthunk(y))
add!!(x, y::InplaceableThunk) = iswritable(x) ? y.add!(x) : x + y
function add!!(x::AbstractArray{T,N}, y::AbstractArray{S,N}) where {T,S,N}
    size(x) == size(y) || throw(DimensionMismatch("cannot add tangents of sizes $(size(x)) and $(size(y))"))
    return iswritable(x) && promote_type(T, S) === T ? (x .+= y) : x + y
end

"""
    ProjectTo(x)

A function that maps a tangent into the tangent space of the number or dense array `x`: it takes its
floating type, drops the imaginary part if `x` is real, and restores trailing axes of length 1.
"""
struct ProjectTo{T,S<:Union{Dims,Nothing}}
    size::S
end
ProjectTo(x::T) where {T<:Number} = ProjectTo{T === Bool ? NoTangent : float(T),Nothing}(nothing)
ProjectTo(x::AbstractArray{T,N}) where {T<:Number,N} = ProjectTo{T === Bool ? NoTangent : float(T),Dims{N}}(size(x))

(project::ProjectTo)(dx::AbstractZero) = dx
(project::ProjectTo)(dx::AbstractThunk) = @thunk project(unthunk(dx))
(project::ProjectTo{T,Nothing})(dx::Number) where {T} = T === NoTangent ? NoTangent() : element(op.cast, dx, T)
function (project::ProjectTo{T,<:Dims})(dx::AbstractArray) where {T}
    T === NoTangent && return NoTangent()
    if any(axis -> size(dx, axis) != get(project.size, axis, 1), 1:max(ndims(dx), length(project.size)))
        throw(DimensionMismatch("a tangent of size $(size(dx)) does not fit an array of size $(project.size)"))
    end
    return op.cast(size(dx) == project.size ? dx : reshape(dx, project.size), T)
end
