# Views, reshapes and transposes of a traced array. Each is a window onto another, whose writes it shares.

"`view(parent, given...)`. `index` is the same, as the words take it."
struct Selection
    parent::TracedArray
    given::Tuple
    index::Tuple
end

"The elements of `parent` after `offset`, which leaves a vector room to grow at both ends."
struct Stretch
    parent::TracedArray
    offset::Int
end

struct Reshaping
    parent::TracedArray
end

struct Permutation
    parent::TracedArray
    order::Dims
    conjugated::Bool
end

windowed(window, size::Dims{N}) where {N} = TracedArray{eltype(window.parent),N}(nothing, size, window, true)

@inline root(x::TracedArray) = x.window === nothing ? x : dynamic(root, x.window.parent)::TracedArray

isconjugated(x::TracedArray) = eltype(x) <: Complex && x.window !== nothing &&
    (x.window isa Permutation && x.window.conjugated) != dynamic(isconjugated, x.window.parent)

"The variable with the elements that `x` has now."
@inline current(x::TracedArray) = (root(x).reads += 1; x.window === nothing ? x.variable : dynamic(looked, x))

function looked(x::TracedArray)
    version = root(x).version
    if x.variable === nothing || x.version != version || repeats(x)  # an array of indices may have changed
        y = dynamic(look, x.window, x)
        x.variable, x.version = dynamic(variable, y isa Number ? dynamic(op.broadcast, y, Like(x)) : y), version
    end
    return x.variable
end

look((; parent, index)::Selection, x) = selection(parent, index)
look((; parent, offset)::Stretch, x) = selection(parent, (offset .+ (1:length(x)),))
look((; parent)::Reshaping, x) = op.reshape(parent, size(x))
look((; parent, order, conjugated)::Permutation, x) = (conjugated ? op.conj : identity)(op.transpose(parent, order))

"For each element of `x`, its linear index in `root(x)`. It is a wrapper of Base's, and takes no memory."
places(x::TracedArray) =
    x.window === nothing ? LinearIndices(size(x)) : dynamic(laid, x.window, dynamic(places, x.window.parent), x)

laid(window::Selection, places, x) = picked(places, window.index)
laid(window::Stretch, places, x) = view(places, window.offset .+ (1:length(x)))
laid(::Reshaping, places, x) = reshape(places, size(x))
laid(window::Permutation, places, x) = (isonhost(places) ? PermutedDimsArray : permutedims)(places, window.order)

function picked(places, index::Tuple)
    arrays = filter(i -> i isa AbstractArray && !isonhost(i), (places, index...))
    isempty(arrays) && return view(places, index...)
    return (similar(first(arrays), Int, size(places)) .= places)[index...]
end

"The index into `root(x)` of `x[index...]`."
located(x::TracedArray, index::Tuple) = x.window === nothing ? index : (dynamic(located, places(x), index, repeats(x)),)

function located(places::AbstractArray, index::Tuple, repeats::Bool)
    index isa Tuple{Vararg{Integer}} && return places[index...]
    found = picked(places, index)
    return isbits(found) && !mayrepeat(index) && !repeats ? Places(found) : isonhost(found) ? collect(found) : found
end

"Whether two elements of `x` may be the same one."
repeats(x::TracedArray) =
    x.window !== nothing && dynamic(repeats, x.window)::Bool
repeats(window) = (window isa Selection && mayrepeat(window.index)) || repeats(window.parent)

function Base.view(x::TracedArray, given::Vararg{Any,N}) where {N}
    index = plainindices(x, given)
    checkbounds(x, index...)
    return windowed(Selection(x, given, index), map(length, Base.index_shape(to_indices(x, index)...)))
end

function Base.reshape(x::TracedArray, shape::Dims)
    if prod(shape) != length(x) || any(<(0), shape)
        throw(DimensionMismatch("cannot reshape size $(size(x)) to $shape"))
    end
    return size(x) == shape ? x : windowed(Reshaping(x), shape)
end

function permuted(x::TracedArray, order::Dims, conjugated::Bool)
    length(order) == ndims(x) && isperm(order) || throw(ArgumentError("$order is no order of $(ndims(x)) axes"))
    undoes = x.window isa Permutation && x.window.order == invperm(order) && x.window.conjugated == conjugated
    return undoes ? x.window.parent : windowed(Permutation(x, order, conjugated), map(axis -> size(x, axis), order))
end
Base.PermutedDimsArray(x::TracedArray, order) = permuted(x, Tuple(order), false)
Base.transpose(x::TracedMatrix) = permuted(x, (2, 1), false)
Base.adjoint(x::TracedMatrix) = permuted(x, (2, 1), eltype(x) <: Complex)

# The rest answer as Base's wrappers do.
iswrapper(x::TracedArray) =
    x.window isa Union{Selection,Permutation} || (x.window isa Reshaping && iswrapper(x.window.parent))

function Base.parent(x::TracedArray)
    x.unwrapped && throw(ArgumentError("a wrapper among the arguments is traced as a dense array; pass its `parent`"))
    iswrapper(x) || return x
    (; parent) = x.window
    x.window isa Reshaping && parent.window isa Reshaping && return Base.parent(parent)
    x.window isa Selection || return parent
    if length(x.window.index) != ndims(parent)
        parent = reshape(parent, Val(length(x.window.index)))
    end
    return parent.window isa Selection ? Base.parent(parent) : parent
end

function Base.parentindices(x::TracedArray)
    x.window isa Selection || return axes(x)
    parent(x) === x.window.parent || throw(ArgumentError("a traced view of a view has no `parentindices`"))
    return to_indices(parent(x), x.window.index)
end

Base.IndexStyle(x::TracedArray) = iswrapper(x) ? IndexStyle(places(x)) : IndexLinear()
Base.dataids(x::TracedArray) = (objectid(root(x)),)
Base.unaliascopy(x::TracedArray) = copy(x)
