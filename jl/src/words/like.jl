# Allocation. Every array that a rule makes comes from `similar` of an operand, and so is on its device.

"The size, element type and device of a number or an array, without its data."
struct Like{T,N,P}
    prototype::P  # an empty array, or nothing for a number
    size::Dims{N}
end
Like(x::Number) = Like{plaintype(typeof(x)),0,Nothing}(nothing, ())
Like(x::AbstractArray) = Like(prototype(x), size(x))
Like(prototype::AbstractVector{T}, size::Dims{N}) where {T,N} = Like{T,N,typeof(prototype)}(prototype, size)

prototype(x::AbstractArray) = similar(x, eltype(x), (0,))
for T in (Float32, Float64)
    @eval prototype(::Array{$T}) = $(T[])
end

"The type of the plain value of a number of type `T`."
plaintype(T::Type) = T

const LikeNumber{T} = Like{T,0,Nothing}

Base.size(like::Like) = like.size
Base.size(like::Like, axis::Int) = get(like.size, axis, 1)
Base.eltype(::Like{T}) where {T} = T
Base.similar(like::Like, T::Type = eltype(like), size::Dims = like.size) = similar(like.prototype, T, size)

"A new value like `like`, holding `x` broadcast."
filled(like::Like, x, T::Type = eltype(like)) = similar(like, T) .= x
filled(like::LikeNumber, x, T::Type = eltype(like)) = convert(T, materialize(x))

tangenttype(like::Like) = float(eltype(like))
zerotangent(like::Like) = filled(like, false, tangenttype(like))

"A new tangent like `like` to add into, which holds `x` broadcast. It is traced if `x` is."
buffer(like::Like, x) = filled(like, x, tangenttype(like))

"The tangent `x`, summed over the axes that were broadcast, and given the size and type of `like`."
fit(like::LikeNumber, x) = element(op.cast, sum(x), tangenttype(like))
fit(like::Like, x) = isfitted(like, x) ? x : dynamic(refitted, like, x)

isfitted(like::Like, x) = x isa AbstractArray && plaintype(eltype(x)) === tangenttype(like) && size(x) == size(like)

function refitted(like::Like{<:Any,N}, x) where {N}
    if size(x) != size(like) && x isa AbstractArray
        dims = filter(axis -> size(like, axis) == 1 && size(x, axis) != 1, 1:ndims(x))
        x = isempty(dims) ? x : sum(x; dims, init = -zero(float(plaintype(eltype(x)))))
        x = ndims(x) > N ? reshape(x, size(x)[1:N]) : x
    end
    x = op.cast(x, tangenttype(like))
    return x isa AbstractArray && size(x) == size(like) ? x : buffer(like, x)
end

"A cotangent for `like`, made from `Δ`, that stays symbolic until `add!` adds it into a buffer."
structured(add!, like::Like, Δ) = InplaceableThunk(add!, @thunk add!(buffer(like, real(zero(eltype(Δ))))))

"A buffer that nothing else refers to, so that whoever gets it may overwrite it."
mutable struct Owned{A}
    const buffer::A
end
Base.eltype(Δ::Owned) = eltype(Δ.buffer)

"`x` with its imaginary part dropped, unless `buffer` can hold it."
narrowed(buffer, x) = eltype(buffer) <: Real ? real(x) : x
