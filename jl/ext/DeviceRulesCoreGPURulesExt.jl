# ChainRules rules, for GPU arrays only, where the usual ones read elements or visit the host.
module DeviceRulesCoreGPURulesExt

import ChainRulesCore as CRC
import DeviceRulesCore as DR
using GPUArraysCore: AbstractGPUArray, AnyGPUArray
using LinearAlgebra

include("tangents.jl")

# Arrays of other numbers, such as ForwardDiff's, keep the usual rules.
const Device = AnyGPUArray{<:DR.Floating}
const DeviceMatrix = AnyGPUArray{<:DR.Floating,2}
const DeviceRow = LinearAlgebra.AdjOrTrans{<:DR.Floating,<:AbstractGPUArray{<:DR.Floating,1}}
const Reverse = CRC.RuleConfig{>:CRC.HasReverseMode}

"An `rrule` for `f`, by tracing it with this package's rules."
function traced_rrule(f, x, rest...; keywords...)
    y, back = DR.pullback((args...) -> f(args...; keywords...), x, rest...)
    project = CRC.ProjectTo(x)
    function traced_pullback(Δ)
        dx, others... = back(arrived(ours(Δ), y))
        return CRC.NoTangent(), project(dx), map(theirs, others)...
    end
    return y, traced_pullback
end

CRC.rrule(::typeof(tr), x::DeviceMatrix) = traced_rrule(tr, x)

for f in (maximum, minimum, findmax, findmin)
    @eval CRC.rrule(::typeof($f), x::Device; dims = :) = traced_rrule($f, x; dims)
end

for (f, X) in ((norm, Device), (norm, DeviceRow), (normalize, AbstractGPUArray{<:DR.Floating}))
    @eval CRC.rrule(::typeof($f), x::$X) = traced_rrule($f, x)
    @eval CRC.rrule(::typeof($f), x::$X, p::Real) = traced_rrule($f, x, p)
end

# The spectral norm is a factorisation, which belongs to whoever has a rule for that.
function CRC.rrule(config::Reverse, ::typeof(opnorm), x::DeviceMatrix, p::Real)
    (p == 1 || p == Inf) && return traced_rrule(opnorm, x, p)
    p == 2 || throw(ArgumentError("invalid p-norm p=$p. Valid: 1, 2, Inf"))
    return CRC.rrule_via_ad(config, (x, p) -> maximum(svdvals(x)), x, p)
end

CRC.rrule(::typeof(repeat), x::Device; keywords...) = traced_rrule(repeat, x; keywords...)

const Plain = Union{Integer,AbstractUnitRange,Colon}
const Picks = Union{StepRange{<:Integer},Array{<:Integer},AnyGPUArray{<:Integer}}

for f in (getindex, view), count in 0:4
    before = [Symbol(:i, k) for k in 1:count]
    @eval CRC.rrule(::typeof($f), x::Device, $((:($i::Plain) for i in before)...), picks::Picks, rest...) =
        traced_rrule($f, x, $(before...), picks, rest...)
end

for Wrapper in (Symmetric, Hermitian)
    @eval CRC.rrule(::Type{$Wrapper}, x::DeviceMatrix, uplo::Symbol) =
        $Wrapper(x, uplo), last(traced_rrule($Wrapper, x, uplo))
end

"Whether `f` captured nothing that could have a gradient."
inert(f) = f isa DR.Discrete || (isbits(f) && !(f isa AbstractFloat) && all(i -> inert(getfield(f, i)), 1:nfields(f)))

# `maximum(f, x)` and its kin arrive here too.
for combine in keys(DR.REDUCTIONS)
    @eval function CRC.rrule(::typeof(mapreduce), f, combine::typeof($combine), x::Device; keywords...)
        inert(f) || throw(ArgumentError(
            "a gradient for the floats that `$f` captured would be lost; broadcast over them, then reduce"))
        y, back = traced_rrule(x -> mapreduce(f, combine, x; keywords...), x)
        mapreduce_pullback(Δ) = (CRC.NoTangent(), CRC.NoTangent(), back(Δ)...)
        return y, mapreduce_pullback
    end
end

end
