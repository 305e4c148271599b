# Rules in both directions: ours as ChainRulesCore's, any package's under `byrule`, and calls back into the tape.
module DeviceRulesCoreChainRulesExt

import ChainRulesCore as CRC
import DeviceRulesCore as DR

include("tangents.jl")

function CRC.rrule(f::DR.Operation, args...)
    result = DR.rrule(f, args...)
    result === nothing && return nothing
    y, back = result
    operation_pullback(Δ) = map(theirs, back(arrived(ours(Δ), y)))
    return y, operation_pullback
end

function CRC.frule(tangents, f::DR.Operation, args...)
    result = DR.frule(map(ours, Tuple(tangents)), f, args...)
    return result === nothing ? nothing : (result[1], theirs(result[2]))
end

struct Config <: CRC.RuleConfig{Union{CRC.HasReverseMode,CRC.NoForwardsMode}} end
DR.configfor(::Val{:ChainRulesCore}) = Config()

function CRC.rrule_via_ad(config::Config, f, args...; keywords...)
    direct = CRC.rrule(config, f, args...; keywords...)
    direct === nothing || return direct
    call(f, args...) = f(args...; keywords...)
    y, back = hasfloats(args) ? DR.pullback((args...) -> call(f, args...), args...) : (call(f, args...), nothing)

    # What `f` captured is mostly data, so it is traced only if its cotangent is asked for.
    function own_cotangent(Δ)
        again, back = DR.pullback(f -> call(f, args...), f)
        DR.issame(y, again) || DR.refuse_impure(f)
        return structural(only(back(Δ)), f)
    end
    function traced_pullback(given)
        Δ = arrived(ours(given), y)
        cotangents = back === nothing ? map(_ -> CRC.NoTangent(), args) : map(structural, back(Δ), args)
        return (hasfloats(f) ? CRC.@thunk(own_cotangent(Δ)) : CRC.NoTangent(), cotangents...)
    end
    return y, traced_pullback
end

hasfloats(x) = DR.holds(part -> DR.reaches(DR.Entrance(DR.Tape(), false), part), x)

"Our gradient for `x`, in ChainRulesCore's types."
structural(Δ, x) = theirs(Δ)
structural(Δ::Array, x::Array) = eltype(Δ) <: Number ? Δ : map(structural, Δ, x)
structural(Δ::Tuple, x::Tuple) = CRC.Tangent{typeof(x)}(map(structural, Δ, x)...)
structural(Δ::NamedTuple, x) = CRC.Tangent{typeof(x)}(; (k => structural(Δ[k], getfield(x, k)) for k in keys(Δ))...)
structural(Δ::Dict, x) = CRC.Tangent{typeof(x)}(Dict(k => structural(part, x[k]) for (k, part) in Δ))

@inline function DR.foreign_rrule(::Val{:ChainRulesCore}, f::F, args::Vararg{Any,N}; keywords...) where {F,N}
    result = CRC.rrule(Config(), f, args...; keywords...)
    result === nothing && return nothing
    y, back = result
    foreign_pullback(Δ) = map(ours, Tuple(back(Δ)))
    return y, foreign_pullback
end

end
