"""
Derivative rules that never touch an element, so that a gradient stays on its input's device.

    gradient(x -> sum(abs2, x) - tr(x), x)
"""
module DeviceRules

using DeviceRulesCore

export @elementwise, @linear, @general, @samples

include("arithmetic.jl")
include("exponential.jl")
include("trigonometric.jl")
include("piecewise.jl")
include("activations.jl")
include("shapes.jl")
include("indexing.jl")
include("reductions.jl")
include("matrices.jl")

end
