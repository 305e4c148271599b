"""
Derivative rules that never touch an element, so that a gradient stays on its input's device.

    gradient(x -> sum(abs2, x) - tr(x), x)
"""
module DeviceRules

using DeviceRulesCore: DeviceRulesCore, gradient, withgradient, pullback, jacobian, hessian, byrule,
    @elementwise, @linear, @general, @samples
using DeviceRulesCore.Testing: test_rule, test_gradient
using LinearAlgebra: tr

export gradient, withgradient, pullback, jacobian, hessian, byrule, tr, @elementwise, @linear, @general, @samples
export test_rule, test_gradient

# Public too, but not exported: ChainRulesCore exports most of these names.
using DeviceRulesCore: op, rrule, frule, NoTangent, ZeroTangent, AbstractZero, Thunk, InplaceableThunk,
    AbstractThunk, @thunk, unthunk, ProjectTo, add!!, ruleconfig, TracedArray, Testing

include("arithmetic.jl")
include("exponential.jl")
include("trigonometric.jl")
include("piecewise.jl")
include("activations.jl")
include("shapes.jl")
include("indexing.jl")
include("reductions.jl")
include("products.jl")
include("matrices.jl")
include("systems.jl")
include("factorisations.jl")
include("fourier.jl")
include("special.jl")
include("convolutions.jl")
include("layers.jl")

ccall(:jl_generating_output, Cint, ()) == 1 && foreach(DeviceRulesCore.warm, (Float32, Float64))

end
