"Checks for rules, and expression cases for any `gradient` function. They need no GPU and no test framework."
module Testing

using LinearAlgebra
using ..DeviceRulesCore: DeviceRulesCore, AbstractZero, Floating, NoTangent, Primitive, Sample, ZeroTangent,
    definition, frule, registry, rrule, unthunk

include("strict.jl")
using .StrictArrays: HostAccess, Strict

include("differences.jl")
include("reports.jl")
include("rules.jl")
include("survey.jl")

end
