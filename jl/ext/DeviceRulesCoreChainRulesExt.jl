# Rules in both directions: ours as ChainRulesCore's, and any package's under `byrule`.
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

# Rules that call back into their AD system are not offered, since a closure's gradient would be lost.
struct Config <: CRC.RuleConfig{Union{CRC.NoReverseMode,CRC.NoForwardsMode}} end

@inline function DR.foreign_rrule(::Val{:ChainRulesCore}, f::F, args::Vararg{Any,N}; keywords...) where {F,N}
    result = CRC.rrule(Config(), f, args...; keywords...)
    result === nothing && return nothing
    y, back = result
    foreign_pullback(Δ) = map(ours, Tuple(back(Δ)))
    return y, foreign_pullback
end

end
