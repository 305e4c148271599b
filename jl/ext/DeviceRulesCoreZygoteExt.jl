# Zygote's own adjoints outrank any `rrule`. These, for GPU arrays only, outrank those and hand back to
# the rules of the GPU extension.
module DeviceRulesCoreZygoteExt

import ChainRulesCore as CRC
using DeviceRulesCore: Floating
using GPUArraysCore: AbstractGPUArray, AnyGPUArray, WrappedGPUArray
using LinearAlgebra
using Zygote: Zygote, @adjoint

const DeviceMatrix = AnyGPUArray{<:Floating,2}

function delegated(f, args...; keywords...)
    y, back = CRC.rrule(f, args...; keywords...)
    # A wrapper's cotangent may come as its fields.
    delegated_pullback(Δ) = (back(Δ isa NamedTuple ? Δ.data : Δ)[2], map(_ -> nothing, Base.tail(args))...)
    return y, delegated_pullback
end

@adjoint LinearAlgebra.tr(x::DeviceMatrix) = delegated(tr, x)
@adjoint Base.repeat(x::AnyGPUArray{<:Floating}; keywords...) = delegated(repeat, x; keywords...)
@adjoint LinearAlgebra.Symmetric(x::DeviceMatrix, uplo::Symbol = :U) = delegated(Symmetric, x, uplo)
@adjoint LinearAlgebra.Hermitian(x::DeviceMatrix, uplo::Symbol = :U) = delegated(Hermitian, x, uplo)

# Zygote takes a wrapper such as `Δ'` for a host array, and would collect it before adding.
Zygote.accum(x::AbstractGPUArray{<:Number}, y::WrappedGPUArray{<:Number}) = x .+ y
Zygote.accum(x::WrappedGPUArray{<:Number}, y::AbstractGPUArray{<:Number}) = x .+ y

end
