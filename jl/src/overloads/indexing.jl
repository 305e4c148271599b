# Reading and writing parts of a traced array. Each costs what it touches, in both passes.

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
uploaded(x::TracedArray, v) = v isa Array{<:Plain} && !isonhost(x) ? copyto!(similar(prototype(x), eltype(v), size(v)), v) : v

"Broadcast `v` to `x[index...]`."
function write!(x::TracedArray, v, index::Tuple)
    if index isa Tuple{Vararg{Int}} && v isa TracedReal && isdirect(x)
        overwrite!(old -> overwritten(op.setindex, old::directtype(x), x.shared, variable(v), index), x)
        return x
    end
    overwrite!(op.setindex, root(x), isconjugated(x) ? dynamic(conj, v) : v, located(x, index))
    return x
end

"Broadcast `v` to all of `x`."
function write!(x::TracedArray, v)
    if x.window isa Selection
        dynamic(write!, x.window.parent, v, x.window.index)
    elseif x.window === nothing && v isa TracedArray && eltype(v) === eltype(x) && size(v) == size(x) && isonhost(v) == isonhost(x)
        x.variable, x.shared = variable(v), true
        x.version += 1
    elseif ndims(x) == 0
        write!(x, v isa Number ? v : reshape(v, 1), (1:1,))
    else
        write!(x, v, ntuple(_ -> Colon(), ndims(x)))
    end
    return x
end

store!(y::TracedArray, v, index::Tuple) = write!(y, v, index)
function update!(::typeof(+), y::TracedArray, v, index::Tuple)
    overwrite!(op.addindex, root(y), v, located(y, index))
    return y
end

written(v) = eltype(v) <: DualNumber ? refuse_hidden() : variable(v)

const WRITING = ReentrantLock()  # threads may fill different parts of one array

"Apply the update `word` to `x` in place."
Base.@nospecializeinfer function overwrite!(word::Operation, @nospecialize(x::TracedArray), @nospecialize(v), @nospecialize(index))
    input = dynamic(written, v)
    return overwrite!(old -> dynamic(overwritten, word, old, x.shared, input, index), x)
end

@inline function overwrite!(change::F, x::TracedArray) where {F}
    @lock WRITING begin
        x.variable = change(x.variable)
        x.shared = false
        x.version += 1
    end
end

function overwritten(word::Operation, old::Variable, shared::Bool, v, given::Tuple)
    shared && return dynamic(overwritten, word, Variable(dynamic(evaluate, op.copy, old.value), old.node), false, v, given)
    data, index = old.value, snapshot(given)
    word === op.setindex ? store!(data, valueof(v), index) : update!(+, data, valueof(v), index)
    return record(data, (old, v)) do Ω, operands, targets
        WriteStep(pullbacks(word, Ω, operands, (index,)), targets)
    end
end

"The rule of an update, which hands the buffer of its cotangent on to the array as it was before."
struct WriteStep{D,T}
    derivatives::D
    targets::T
end

function (step::WriteStep)(cotangents::Cotangents, Δ)
    own = cotangents.traced ? dynamic(lifted, Δ) : dynamic(buffer, first(step.targets).like, Δ)
    return dynamic(step, cotangents, Owned(own))
end

function (step::WriteStep)(cotangents::Cotangents, Δ::Owned)
    (of_old, of_new), (old, new) = step.derivatives, step.targets
    new === nothing || new.slot == 0 || accumulate!(cotangents, new, pulled(nothing, of_new, unowned(Δ)))
    old.slot == 0 && return
    rest = pulled(nothing, of_old, Δ)
    return accumulate!(cotangents, old, old.slot <= cotangents.inputs ? unowned(rest) : rest)  # it has discarded zeros
end
