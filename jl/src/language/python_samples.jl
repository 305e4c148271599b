# From samples to Python source.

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
