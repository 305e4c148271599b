# The words that take an index: a tuple of integers, colons, ranges and integer arrays.

"Linear indices that are in bounds and distinct, and are computed as they are read, on any device."
struct Places{N,P<:AbstractArray{Int,N}} <: AbstractArray{Int,N}
    places::P
end
Base.size(i::Places) = size(i.places)
Base.@propagate_inbounds Base.getindex(i::Places{N}, at::Vararg{Int,N}) where {N} = i.places[at...]
Base.checkindex(::Type{Bool}, ::AbstractUnitRange, ::Places) = true

mayrepeat(index::Tuple) = any(mayrepeat, index)
mayrepeat(i) = i isa AbstractArray && !(i isa Union{OrdinalRange,Places})
mayrepeat(i::StepRangeLen) = iszero(step(i))

evaluate(::Primitive{:getindex}, x, index::Tuple) = x[index...]
evaluate(::Primitive{:getindex}, x, index::Tuple{Vararg{Integer}}) =
    x isa Array ? x[index...] : sum(view(x, map(i -> i:i, index)...))

"Combine `v` into `y[index...]` with `f`, once for every time that a place is named. Returns `y`."
function update!(f, y::AbstractArray, v, index::Tuple)
    if y isa Array && v isa Number && index isa Union{Tuple{Vararg{Integer}},Tuple{AbstractRange}}
        foreach(at -> y[at...] = f(y[at...], v), Iterators.product(index...))
    elseif !mayrepeat(index)
        selection = view(y, index...)
        selection .= f.(selection, v)
    elseif y isa Array
        selection = view(y, index...)
        values = similar(selection) .= v
        foreach(i -> selection[i] = f(selection[i], values[i]), CartesianIndices(selection))
    else
        places = numbered(y)[index...]
        scatter!(f, vec(y), vec(similar(places, eltype(y)) .= v), vec(places))
    end
    return y
end

"The linear indices of `x`, on its device."
function numbered(x)
    numbers = similar(x, Int, size(x))
    vec(numbers) .= 1:length(numbers)
    return numbers
end

neutral(::typeof(+), T) = zero(T)
neutral(::typeof(*), T) = one(T)
neutral(::typeof(max), T) = typemin(T)
neutral(::typeof(min), T) = typemax(T)

# With only broadcasts and reductions, every place must look at every update. Blocks bound the memory.
# GPU arrays add with atomics instead, in an extension.
function scatter!(f, y::AbstractVector, values, places)
    nothingness = neutral(f, eltype(y))
    for block in Iterators.partition(1:length(values), max(2^22 ÷ max(length(y), 1), 1))
        spread = ifelse.((1:length(y)) .== reshape(places[block], 1, :), reshape(values[block], 1, :), nothingness)
        y .= f.(y, vec(reduce(f, spread; dims = 2, init = nothingness)))
    end
    return y
end

for (word, f) in (:addindex => +, :mulindex => *)
    @eval evaluate(::Primitive{$(QuoteNode(word))}, x, v, index) = update!($f, evaluate(op.copy, x), v, index)
end

# `include_self` decides only who shares the derivative at a tie.
for (word, f) in (:maxindex => max, :minindex => min)
    @eval evaluate(::Primitive{$(QuoteNode(word))}, x, v, index, include_self) =
        update!($f, evaluate(op.copy, x), v, index)
end

"Write `v` to `y[index...]`. Returns `y`."
function store!(y::AbstractArray, v, index::Tuple)
    if y isa Array && v isa Number && index isa Tuple{Vararg{Integer}}
        y[index...] = v
    elseif y isa Array || v isa Number || !mayrepeat(index)
        view(y, index...) .= v
    else
        winners = evaluate(op.masked, v, evaluate(op.lastwrites, index, Like(y)))
        update!(+, clear!(y, index), winners, index)
    end
    return y
end

clear!(y, index::Tuple) = store!(y, -zero(plaintype(eltype(y))), index)

evaluate(::Primitive{:setindex}, x, v, index) = store!(evaluate(op.copy, x), v, index)
evaluate(::Primitive{:cleared}, x, index) = clear!(op.copy(x), index)
evaluate(::Primitive{:cleared}, x::Owned, index) = (clear!(x.buffer, index); x)

function evaluate(::Primitive{:lastwrites}, index, like::Like)
    mayrepeat(index) || return true
    if all(i -> i isa Array || !mayrepeat(i), index)  # then the cost follows the index, and not the array
        places = view(LinearIndices(size(like)), index...)
        allunique(places) && return true
        last = Dict(zip(places, 1:length(places)))
        like.prototype isa Array && return getindex.(Ref(last), places) .== LinearIndices(places)
    end
    latest = filled(like, 0, Int)
    turns = numbered(latest[index...])
    return update!(max, latest, turns, index)[index...] .== turns
end

evaluate(::Primitive{:onindex}, Δ, index, like::Like) =
    structured(buffer -> update!(+, buffer, narrowed(buffer, Δ), index), like, Δ)
