# Base's reductions of a traced array. `sum`, `prod`, `maximum` and `minimum` all arrive at `mapreduce`.

reduced(x, dims) = dims isa Colon ? nothing : Tuple(sort!(filter(<=(ndims(x)), unique(dims))))

const REDUCTIONS = IdDict{Any,Operation}(
    (+) => op.sum, Base.add_sum => op.sum, (*) => op.prod, Base.mul_prod => op.prod, max => op.max, min => op.min)

reductionof(combine) = nothing
for (combine, word) in REDUCTIONS
    @eval reductionof(::typeof($combine)) = $word
end

const Fusable = Union{typeof(abs2),map(typeof, UNARY_FUNCTIONS)...}

function Base.mapreduce(f::F, combine::C, x::TracedArray; dims = :, init = nothing) where {F,C}
    reduction = reductionof(combine)
    initial = init === nothing ? (;) : (; init)
    if reduction === nothing || (isempty(x) && init !== nothing)
        return mapreduce(f, combine, dynamic(collect, x); dims, initial...)
    elseif f === identity
        result = reduction(x, reduced(x, dims))
    elseif reduction === op.sum && f isa Fusable
        input = variable(x)
        result = input isa directtype(x) ? fusedsum(f, input, dims) : dynamic(fusedsum, f, input, dims)
    else
        return reduce(combine, f.(x); dims, initial...)
    end
    return init === nothing ? result : combine.(init, result)
end

Base.mapreduce(f, combine, x::TracedArray, y::AbstractArray, rest::AbstractArray...; keywords...) =
    reduce(combine, map(f, x, y, rest...); keywords...)
Base.mapreduce(f, combine, x::TracedRow; keywords...) = mapreduce(f, combine, asmatrix(x); keywords...)

# `f` is known to be pure, so the pullback can run it again, and neither pass makes a temporary array.
function fusedsum(f::F, given::Variable{<:AbstractArray{T}}, dims) where {F,T}
    input = live(given)
    order(input.node) == 1 || return dynamic(x -> sum(f.(x); dims), traced(input))
    to = target(input, input.node.tape)
    duals = Broadcasted(f, (Broadcasted(Seed{1,directions(T)}(), (input.value,)),))
    function step(cotangents::Cotangents, Δ)
        part = Broadcasted(Harvest{1,T}(), (unowned(Δ), duals))
        cotangents.traced || return addto!(total -> add!(total, part), cotangents, to)
        unfused = BroadcastStep(dynamic(materialize, duals), [1, 1 + directions(T)], Target[to], Variable[])
        return dynamic(unfused, cotangents, Δ)
    end
    return traced(Variable(sum(f, input.value; dims), node!(input.node.tape, nothing, step)))
end

for f in (:cumsum, :cumprod)
    @eval function Base.$f(x::TracedArray; dims::Integer = ndims(x) == 1 ? 1 : throw(UndefKeywordError(:dims)))
        return dims > ndims(x) ? copy(x) : op.$f(x, dims)
    end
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
Base.count(predicate::Function, x::TracedArray; dims = :) = count(predicate.(x); dims)

"The tests that have no effects, and that no short cut follows."
const Harmless = Union{typeof(isfinite),typeof(isinf),typeof(isnan),Base.Fix2{<:Union{map(typeof, (<, <=, >, >=))...}}}

for f in (:any, :all)
    @eval function Base.$f(predicate::Function, x::TracedArray; dims = :)
        dims isa Colon && !(predicate isa Harmless) && isonhost(x) && return $f(predicate, Elements(x))
        found = $f(predicate.(x); dims)
        return $f === all && predicate === iszero && found === true && iswatched(x) ? isspecial() : found
    end
end
Base.extrema(x::TracedArray; dims = :) = dims isa Colon ? (minimum(x), maximum(x)) : extrema(collect(x); dims)
