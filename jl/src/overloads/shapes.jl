# Base's rearranging and joining of a traced array, spelled in the vocabulary.

Base.show(io::IO, x::TracedArray) = print(io, "traced(", isstale(x) ? summary(x) : primal(x), ")")
isstale(x::TracedArray) = (node = root(x).variable.node; node !== nothing && !node.tape.open)
Base.show(io::IO, ::MIME"text/plain", x::TracedArray) = show(io, x)

Base.permutedims(x::TracedArray, order) = op.transpose(x, Tuple(order))
Base.conj(x::TracedArray{<:Complex}) = op.conj(x)

function tracedmap(f, xs::AbstractArray...)
    allequal(map(size, xs)) && return broadcast(f, xs...)
    xs isa Tuple{Vararg{AbstractVector}} && return broadcast(f, map(x -> view(x, 1:minimum(length, xs)), xs)...)
    throw(DimensionMismatch("`map` needs arrays of one size, not $(map(size, xs))"))
end
Base.map(f, x::TracedArray) = tracedmap(f, x)
for (X, Y) in either(TracedArray, AbstractArray)
    @eval Base.map(f, x::$X, y::$Y, rest::AbstractArray...) = tracedmap(f, x, y, rest...)
end

function Base.reverse(x::TracedArray; dims = :)
    return foldl(op.flip, dims isa Colon ? (1:ndims(x)) : dims; init = copy(x))
end
Base.reverse(x::TracedVector; dims = :) = invoke(reverse, Tuple{TracedArray}, x; dims)

function circulated(x::TracedArray, shifts)
    x = copy(x)
    for (axis, shift) in enumerate(shifts)
        n = size(x, axis)
        (n == 0 || shift % n == 0) && continue
        cut = n - mod(shift, n)
        x = concatenated(axis, (x[along(x, axis, cut+1:n)...], x[along(x, axis, 1:cut)...]))
    end
    return x
end
Base.circshift(x::TracedArray, shift::Real) = circulated(x, Int(shift))
Base.circshift(x::TracedArray, shifts::Base.DimsInteger) = circulated(x, shifts)

claim((x; options...) -> x[sortperm(primal(x); options...)], sort, (TracedArray,); keywords = true)

Base.repeat(x::TracedArray, counts::Integer...) = repeat(x; outer = counts)
function Base.repeat(x::TracedArray; inner = nothing, outer = nothing)
    inner, outer = Tuple(something(inner, ())), Tuple(something(outer, ()))
    axes = 1:max(ndims(x), length(inner), length(outer))
    # Each axis becomes three, the copies of an element, the elements and the copies of the whole.
    counts = [(get(inner, axis, 1), size(x, axis), get(outer, axis, 1)) for axis in axes]
    spaced = reshape(x, Tuple(n for (_, length, _) in counts for n in (1, length, 1)))
    return op.reshape(op.broadcast(spaced, Tuple(Iterators.flatten(counts))), Tuple(map(prod, counts)))
end

function concatenated(axis::Integer, xs)
    rank = max(axis, maximum(ndims, xs))
    if !allequal([size(x, k) for k in 1:rank if k != axis] for x in xs)
        throw(DimensionMismatch("cannot join sizes $(map(size, Tuple(xs))) along axis $axis"))
    end
    # Ranges and numbers have no device, so any other operand decides it.
    elsewhere = findfirst(!isonhost, xs)
    device = elsewhere === nothing ? Bool[] : xs[elsewhere]
    shape = ntuple(k -> k == axis ? sum(x -> size(x, axis), xs) : size(first(xs), k), rank)
    T = float(mapreduce(x -> plaintype(eltype(concrete(x))), promote_type, xs))
    result, stop = blank(Like(device), T, shape), 0
    for x in xs
        write!(result, dense(x), along(result, axis, stop+1:stop+size(x, axis)))
        stop += size(x, axis)
    end
    return result
end

# Base promotes the element type before it joins, which catches a traced array in any position.
for Parts in (AbstractVector, AbstractVecOrMat)
    @eval Base._typed_vcat(::Type{<:TracedNumber}, xs::Base.AbstractVecOrTuple{$Parts}) = concatenated(1, xs)
end
Base._typed_hcat(::Type{<:TracedNumber}, xs::Base.AbstractVecOrTuple{AbstractVecOrMat}) = concatenated(2, xs)
function Base._cat_t(dims, T::Type{<:TracedNumber}, xs...)
    axes = dims isa Val ? only(typeof(dims).parameters) : dims
    length(axes) == 1 || return invoke(Base._cat_t, Tuple{Any,Type{S},Vararg{Any}} where {S}, dims, T, xs...)
    return concatenated(only(axes), xs)
end
function Base.typed_hvcat(::Type{<:TracedNumber}, rows::Tuple{Vararg{Int}}, xs::AbstractVecOrMat...)
    return concatenated(1, [concatenated(2, xs[stop-count+1:stop]) for (count, stop) in zip(rows, cumsum(rows))])
end

function Base.stack(xs::Union{AbstractVector{<:TracedArray},Tuple{TracedArray,Vararg{AbstractArray}}}; dims = :)
    allequal(map(size, xs)) || throw(DimensionMismatch("`stack` needs arrays of one size"))
    shape = size(first(xs))
    axis = dims isa Colon ? length(shape) + 1 : dims
    return concatenated(axis, map(x -> reshape(x, shape[1:axis-1]..., 1, shape[axis:end]...), xs))
end
