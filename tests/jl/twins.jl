# Prints, as one Python expression, what Julia's rules give in single precision.

include("../../rules/test/setup.jl")

using DeviceRules: AbstractZero, NoTangent, frule, op, rrule, unthunk
using DeviceRulesCore: python, registry

single(x) = eltype(x) === Bool ? x : convert.(eltype(x) <: Real ? Float32 : ComplexF32, x)

# Julia flattens by columns and Python by rows, so they agree on `reshape` with the axes reversed.
mirrored(x) = x isa AbstractArray ? permutedims(x, ndims(x):-1:1) : x

array(x::AbstractZero) = "None"
array(x) = "np.array($(python(eltype(x) === Bool ? x : x .* 1.0)), $(python(eltype(x))))"
arrays(xs) = "[$(join(map(array, xs), ", "))]"

function report((; f, operands, statics))
    layout = f === op.reshape ? mirrored : identity
    operands = map(single, operands)
    tangents = [eltype(x) === Bool ? NoTangent() : direction(x, k) for (k, x) in enumerate(operands)]
    args = (map(layout, operands)..., (f === op.reshape ? map(reverse, statics) : statics)...)
    value, back = rrule(f, args...)
    Δ = direction(value)
    cotangents = map(unthunk, back(Δ)[2:1+length(operands)])
    _, tangent = frule((NoTangent(), map(layout, tangents)..., map(_ -> NoTangent(), statics)...), f, args...)
    return "dict(operands=$(arrays(operands)), tangents=$(arrays(tangents)), value=$(array(layout(value))), " *
           "seed=$(array(layout(Δ))), cotangents=$(arrays(map(layout, cotangents))), " *
           "tangent=$(array(layout(tangent))))"
end

# Operands of different ranks, which each language lines up in its own way.
function mixed(x, column, row)
    y = tanh.(x .* column .+ row') ./ sum(abs2, x; dims = 1)
    return sum(y * row .* column) + maximum(y' * column) + sum(vec(y) .* (1:6)) + tr(y * x')
end

inputs = map(single, (direction(zeros(2, 3), 1), direction(zeros(2), 2), direction(zeros(3), 3)))
println("dict(samples=[", join(map(report, registry(DeviceRules).samples), ", "), "], ",
    "inputs=", arrays(inputs), ", gradients=", arrays(gradient(mixed, inputs...)), ")")
