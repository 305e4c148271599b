# Base's reductions of a traced array. `sum`, `prod`, `maximum` and `minimum` all arrive at `mapreduce`.

reduced(x, dims) = dims isa Colon ? nothing : Tuple(sort!(filter(<=(ndims(x)), unique(dims))))

const REDUCTIONS = IdDict{Any,Operation}(
    (+) => op.sum, Base.add_sum => op.sum, (*) => op.prod, Base.mul_prod => op.prod, max => op.max, min => op.min)

function Base.mapreduce(f, combine, x::TracedArray; dims = :, init = nothing)
    reduction = get(REDUCTIONS, combine, nothing)
    initial = init === nothing ? (;) : (; init)
    if reduction === nothing || (isempty(x) && init !== nothing)
        return mapreduce(f, combine, collect(x); dims, initial...)
    elseif reduction === op.sum && (f === abs2 || f in UNARY_FUNCTIONS)
        result = fusedsum(f, variable(x), primal(x), dims)
    else
        terms = f === identity ? x : f.(x)
        terms isa TracedArray || return reduce(combine, terms; dims, initial...)
        result = reduction(terms, reduced(x, dims))
    end
    return init === nothing ? result : combine.(init, result)
end

Base.mapreduce(f, combine, x::TracedArray, y::AbstractArray, rest::AbstractArray...; keywords...) =
    reduce(combine, map(f, x, y, rest...); keywords...)
Base.mapreduce(f, combine, x::TracedRow; keywords...) = mapreduce(f, combine, traced(variable(x)); keywords...)

# `f` is known to be pure, so the pullback can run it again, and neither pass makes a temporary array.
function fusedsum(f::F, input::Variable, x::AbstractArray{T}, dims) where {F,T}
    function sum_pullback(Δ)
        add!(buffer) = buffer .+= Harvest{1,T}().(Δ, f.(Seed{1,directions(T)}().(x)))
        return NoTangent(), structured(add!, Like(x))
    end
    return traced(record(sum(f, x; dims), [input], sum_pullback))
end

function Base.cumsum(x::TracedArray; dims::Integer = ndims(x) == 1 ? 1 : throw(UndefKeywordError(:dims)))
    return dims > ndims(x) ? x : op.cumsum(x, dims)
end

# The position names one winner, so that one takes the whole derivative, even at a tie.
for find in (:findmax, :findmin)
    @eval function Base.$find(x::TracedArray; dims = :)
        _, position = $find(primal(x); dims)
        position isa AbstractArray || return op.getindex(x, Tuple(position)), position
        return vec(x)[getindex.(Ref(LinearIndices(size(x))), position)], position
    end
end

for f in (:argmax, :argmin)
    @eval Base.$f(x::TracedArray; dims = :) = $f(primal(x); dims)
end
for f in (:any, :all, :count)
    @eval Base.$f(predicate::Function, x::TracedArray; dims = :) = $f(predicate.(x); dims)
end
Base.extrema(x::TracedArray; dims = :) = dims isa Colon ? (minimum(x), maximum(x)) : extrema(collect(x); dims)
