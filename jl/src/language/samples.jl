# The inputs on which a rule is checked, in Julia and in Python.

struct Sample
    f::Function
    operands::Vector{Any}
    statics::Vector{Any}
end

"Numbers still to be drawn. Each operand of a sample gets its own, the same on every run."
struct Draw{T}
    size::Dims
    from::Float64
    to::Float64
end

reals(size::Int...; from = -2, to = 2) = Draw{Float64}(size, from, to)
positives(size::Int...) = reals(size...; from = 0.5, to = 2.5)
complexes(size::Int...) = Draw{ComplexF64}(size, -1.5, 1.5)

drawn(x, position::Int) = x
function drawn(draw::Draw{T}, position::Int) where {T}
    # An irrational stride keeps the numbers apart, so that no two of them tie.
    part(k, stride) = round(draw.from + (draw.to - draw.from) * mod(k * stride + 0.29position^2, 1); digits = 3)
    number(k) = T <: Real ? part(k, 0.618034) : complex(part(k, 0.618034), part(k, 0.414214))
    numbers = map(number, 1:prod(draw.size))
    return isempty(draw.size) ? only(numbers) : reshape(numbers, draw.size)
end

function sample(f, operands...; statics...)
    rule = definition(f)
    if collect(keys(statics)) != rule.statics
        throw(ArgumentError("a sample of `$(rule.name)` takes the statics $(Tuple(rule.statics)), in order"))
    end
    return Sample(f, Any[drawn(x, i) for (i, x) in enumerate(operands)], collect(Any, values(statics)))
end

"""
    @samples name(operands...; statics...), ...

Record inputs on which to check a rule, away from its kinks. An operand is an array, a number, or one
of `reals(size...; from, to)`, `positives(size...)` and `complexes(size...)`.
"""
macro samples(ex)
    samples = map(Meta.isexpr(ex, :tuple) ? ex.args : [ex]) do call
        if !(Meta.isexpr(call, :call) && call.args[1] isa Symbol)
            throw(RuleError(__source__, "expected a call, found `$call`"))
        end
        spelling, args = call.args[1], call.args[2:end]
        statics = !isempty(args) && Meta.isexpr(args[1], :parameters) ? [popfirst!(args)] : []
        count = spelling === :concatenate ? 3 : length(args) + sum(s -> length(s.args), statics; init = 0)
        word = lookup(__module__, spelling, count)
        word === nothing && throw(RuleError(__source__, "`$spelling` with $count argument(s) has no rule"))
        return Expr(:call, sample, statics..., word.own ? spelling : Primitive{word.name}(), args...)
    end
    return esc(:(let reals = $reals, positives = $positives, complexes = $complexes
        $push!($(registry(__module__).samples), $(samples...))
        nothing
    end))
end

python(::Nothing) = "None"
python(x::Tuple) = python_tuple(map(python, collect(Any, x)))
python(x::AbstractVector) = "[$(join(map(python, x), ", "))]"
python(x::AbstractArray) = "[$(join(map(python, eachslice(x; dims = 1)), ", "))]"
python(T::Type{<:Number}) = "np.dtype(\"$(T <: Complex ? "complex$(8sizeof(T))" : lowercase(string(T)))\")"

python_key(i::Integer) = string(i - 1)
python_key(::Colon) = "slice(None)"
python_key(i::AbstractArray) = "np.array($(python(i .- 1)))"
function python_key(r::AbstractRange)
    stop = last(r) - 1 + sign(step(r))
    return "slice($(first(r) - 1), $(stop < 0 ? "None" : stop), $(step(r)))"
end

function python_index(index::Tuple, shape::Dims)
    any(i -> i isa Array, index) || return "Index.basic($(python(shape)), $(python_tuple(map(python_key, index))))"
    return "Index((), $(python_tuple([python_key(i) for i in index if !(i isa Colon)])))"
end

# A static's name says how it translates: axes and indices count from zero in Python.
function python_static(name::Symbol, x, sample::Sample)
    name in (:axes, :axis, :order) && return python(x === nothing ? x : x .- 1)
    name === :index && return python_index(x, size(sample.operands[1]))
    name === :places || return python(x)
    shape = map((span, whole) -> span isa Colon ? whole : last(span), last(x), size(sample.operands[1]))
    return python_tuple([python_index(place, shape) for place in x])
end

"The source of a Python module with `samples` as `SAMPLES`: a list of (name, operands, statics)."
function python_samples(samples, origin::AbstractString)
    entries = map(samples) do sample
        rule = definition(sample.f)
        operands = ["np.array($(python(x)))" for x in sample.operands]
        statics = [python_static(name, x, sample) for (name, x) in zip(rule.statics, sample.statics)]
        fields = ["\"$(rule.name)\"", python_tuple(operands), python_tuple(statics)]
        return "    (\n$(join("        $field,\n" for field in fields))    ),\n"
    end
    return """
        # Generated from $origin, do not edit.
        # ruff: noqa: E501
        # fmt: off
        \"\"\"Inputs on which each rule is smooth, as (name, operands, statics).\"\"\"

        from typing import Any

        import numpy as np

        from devicerules_gpu.indexing import Index

        SAMPLES: list[tuple[str, tuple[Any, ...], tuple[Any, ...]]] = [
        $(join(entries))]
        """
end
