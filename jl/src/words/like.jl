# Allocation. Every array that a rule makes comes from `similar` of an operand, and so is on its device.

"The size, element type and device of a number or an array, without its data."
struct Like{T,N,P}
    prototype::P  # an empty array, or nothing for a number
    size::Dims{N}
end
Like(x::Number) = Like{typeof(x),0,Nothing}(nothing, ())
function Like(x::AbstractArray{T,N}) where {T,N}
    prototype = similar(x, T, (0,))
    return Like{T,N,typeof(prototype)}(prototype, size(x))
end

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

"The tangent `x`, summed over the axes that were broadcast, and given the size and type of `like`."
fit(like::LikeNumber, x) = scalar(op.cast, sum(x), tangenttype(like))
function fit(like::Like{<:Any,N}, x) where {N}
    T = tangenttype(like)
    if size(x) != size(like) && x isa AbstractArray
        dims = Tuple(axis for axis in 1:ndims(x) if size(like, axis) == 1 && size(x, axis) != 1)
        x = isempty(dims) ? x : sum(x; dims)
        x = ndims(x) > N ? reshape(x, size(x)[1:N]) : x
    end
    x = evaluate(op.cast, x, T)
    return x isa AbstractArray && size(x) == size(like) ? x : filled(like, x, T)
end

"A cotangent for `like` that stays symbolic until `add!` adds it into a buffer."
structured(add!, like::Like) = InplaceableThunk(add!, @thunk add!(zerotangent(like)))

"`x` with its imaginary part dropped, unless `buffer` can hold it."
narrowed(buffer, x) = eltype(buffer) <: Real ? real(x) : x
