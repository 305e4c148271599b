# Base's indexing of a traced array. It costs what it touches, in both passes.

plainindex(i) = i
plainindex(i::Base.Slice) = Colon()
plainindex(i::Base.LogicalIndex) = findall(vec(i.mask))

"The index for `x[given...]` that has only integers, colons and arrays of integers."
function plainindices(x::TracedArray, given::Tuple)
    given isa Tuple{Vararg{Int}} && return given
    index = to_indices(x, given)
    any(i -> i isa Base.LogicalIndex, index) && checkbounds(x, index...)
    # A mask or an array of Cartesian indices spans several axes, which a linear index can only if it is alone.
    spans = any(i -> i isa AbstractArray && length(Base.index_ndims(i)) != 1, index)
    spans && !(index isa Tuple{Base.LogicalIndex}) && return (LinearIndices(size(x))[given...],)
    return map(plainindex, index)
end

# A loop over the elements of an `Array` needs no dispatch.
directtype(::TracedArray{E,N}) where {E,N} = Variable{Array{plaintype(E),N}}
isdirect(x::TracedArray) = x.window === nothing && x.variable isa directtype(x)

function selection(x::TracedArray, index::Tuple)
    root(x).reads += 1
    if index isa Tuple{Vararg{Int}} && isdirect(x)
        return selection(x.variable::directtype(x), index)
    end
    y = dynamic(selection, root(x).variable, located(x, index))
    return isconjugated(x) ? dynamic(op.conj, y) : y
end

function selection(input::Variable, index::Tuple)
    index isa Tuple{Vararg{Integer}} && require_readable(input.value, index)
    return recorded(op.getindex, input, snapshot(index))
end

"So that a device which forbids single elements forbids them here too."
require_readable(data, index::Tuple) = data isa Array || data[index...]

function Base.getindex(x::TracedArray, given...)
    y = selection(x, plainindices(x, given))
    return given isa Tuple{Vararg{Union{Integer,CartesianIndex}}} ? y::eltype(x) : y
end

function Base.setindex!(x::TracedArray, v, given...)
    index = plainindices(x, given)
    if index isa Tuple{Vararg{Integer}}
        data = root(x).variable.value
        data isa Array || dynamic(require_readable, data, located(x, index))
        return write!(x, convert(eltype(x), v), index)
    end
    shape = map(length, Base.index_shape(to_indices(x, index)...))
    Base.setindex_shape_check(v, shape...)
    return write!(x, reshape(uploaded(x, v), shape), index)
end

"As a device's own arrays do, `x` takes whole constant arrays from the host."
function uploaded(x::TracedArray, v)
    return v isa Array{<:Plain} && !isonhost(x) ? copyto!(similar(prototype(x), eltype(v), size(v)), v) : v
end
