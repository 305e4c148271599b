# Zygote's own adjoints outrank any `rrule`. These, for GPU arrays only, outrank those and hand back to
# the rules of the GPU extension.
module DeviceRulesCoreZygoteExt

import ChainRulesCore as CRC
using DeviceRulesCore: Floating
using GPUArraysCore: AnyGPUArray
using LinearAlgebra
using ZygoteRules: @adjoint

function delegated(f, args...; keywords...)
    y, back = CRC.rrule(f, args...; keywords...)
    # A wrapper's cotangent may come as its fields.
    delegated_pullback(Δ) = (back(Δ isa NamedTuple ? Δ.data : Δ)[2], map(_ -> nothing, Base.tail(args))...)
    return y, delegated_pullback
end

@adjoint LinearAlgebra.tr(x::AnyGPUArray{<:Floating,2}) = delegated(tr, x)
@adjoint Base.repeat(x::AnyGPUArray{<:Floating}; keywords...) = delegated(repeat, x; keywords...)
@adjoint LinearAlgebra.Symmetric(x::AnyGPUArray{<:Floating,2}, uplo::Symbol = :U) = delegated(Symmetric, x, uplo)
@adjoint LinearAlgebra.Hermitian(x::AnyGPUArray{<:Floating,2}, uplo::Symbol = :U) = delegated(Hermitian, x, uplo)

end
