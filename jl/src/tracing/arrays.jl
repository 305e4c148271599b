# Base's indexing and rearranging of a traced array, spelled in the vocabulary.

Base.size(x::TracedArray{<:Any,N}) where {N} = size(primal(x))::Dims{N}
Base.copy(x::TracedArray) = x
Base.zero(x::TracedArray) = zerotangent(Like(primal(x)))
Base.show(io::IO, x::TracedArray) = print(io, "traced(", primal(x), ")")
Base.show(io::IO, ::MIME"text/plain", x::TracedArray) = show(io, x)

refuse_mutation() = throw(ArgumentError(
    "a traced array cannot be changed in place; build a new one with `ifelse.`, `vcat` or a broadcast"))
Base.setindex!(::TracedArray, value, index...) = refuse_mutation()

plainindex(i) = i
plainindex(i::Base.Slice) = Colon()
plainindex(i::Base.LogicalIndex) = plainindex(findall(i.mask))
plainindex(i::Array) = copy(i)  # the caller may reuse it before the pullback runs

function Base.getindex(x::TracedArray, index...)
    index = map(plainindex, to_indices(primal(x), index))
    if index isa Tuple{Vararg{Integer}}
        primal(x)[index...]  # so that a device which forbids reading elements forbids it here too
    elseif any(i -> i isa AbstractArray{<:CartesianIndex}, index)
        return x[LinearIndices(size(x))[index...]]
    end
    return op.getindex(x, index)
end

# Nothing writes to a traced array, so a view is as good as a copy.
function Base.view(x::TracedArray, index::Vararg{Any,N}) where {N}
    all(i -> i isa Integer, index) || return x[index...]
    return invoke(view, Tuple{AbstractArray,Vararg{Any,N}}, x, index...)
end

Base.reshape(x::TracedArray, shape::Dims) = size(x) == shape ? x : op.reshape(x, shape)
Base.permutedims(x::TracedArray, order) = op.transpose(x, Tuple(order))
Base.PermutedDimsArray(x::TracedArray, order) = permutedims(x, order)
Base.transpose(x::TracedMatrix) = permutedims(x, (2, 1))
Base.adjoint(x::TracedMatrix) = conj(transpose(x))
Base.conj(x::TracedArray{<:Complex}) = op.conj(x)

function Base.reverse(x::TracedArray; dims = :)
    return foldl(op.flip, dims isa Colon ? (1:ndims(x)) : dims; init = x)
end
Base.reverse(x::TracedVector; dims = :) = invoke(reverse, Tuple{TracedArray}, x; dims)

function circulated(x::TracedArray, shifts)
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

Base.sort(x::TracedVector; keywords...) = x[sortperm(primal(x); keywords...)]

Base.repeat(x::TracedArray, counts::Integer...) = repeat(x; outer = counts)
function Base.repeat(x::TracedArray; inner = nothing, outer = nothing)
    inner, outer = Tuple(something(inner, ())), Tuple(something(outer, ()))
    axes = 1:max(ndims(x), length(inner), length(outer))
    # Each axis becomes three, the copies of an element, the elements and the copies of the whole.
    counts = [(get(inner, axis, 1), size(x, axis), get(outer, axis, 1)) for axis in axes]
    spaced = reshape(x, Tuple(n for (_, length, _) in counts for n in (1, length, 1)))
    return reshape(op.broadcast(spaced, Tuple(Iterators.flatten(counts))), Tuple(map(prod, counts)))
end

function concatenated(axis::Integer, xs)
    rank = max(axis, maximum(ndims, xs))
    if !allequal([size(x, k) for k in 1:rank if k != axis] for x in xs)
        throw(DimensionMismatch("cannot join sizes $(map(size, Tuple(xs))) along axis $axis"))
    end
    stops = cumsum([size(x, axis) for x in xs])
    spans = (stop-size(x, axis)+1:stop for (x, stop) in zip(xs, stops))
    places = Tuple(ntuple(k -> k == axis ? span : Colon(), rank) for span in spans)
    all(x -> x isa Number, xs) && return op.concatenate(map(x -> [x], xs)..., axis, places)
    return op.concatenate(xs..., axis, places)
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
