# On a GPU array, the cotangent of indexing with repeats is one kernel of atomic additions.
module DeviceRulesCoreAtomicsExt

import DeviceRulesCore: scatter!
using GPUArraysCore: AbstractGPUVector
using KernelAbstractions

const Atomic = Union{Float32,Float64}

@kernel function add_kernel!(y, values, places)
    i = @index(Global, Linear)
    KernelAbstractions.@atomic y[places[i]] += values[i]
end

function scatter!(::typeof(+), y::AbstractGPUVector{<:Atomic}, values, places)
    isempty(values) || add_kernel!(get_backend(y))(y, values, places; ndrange = length(values))
    return y
end

function scatter!(::typeof(+), y::AbstractGPUVector{<:Complex{<:Atomic}}, values, places)
    return y .= complex.(scatter!(+, real.(y), real.(values), places), scatter!(+, imag.(y), imag.(values), places))
end

end
