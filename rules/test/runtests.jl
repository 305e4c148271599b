# The tests that need only standard libraries.
#
#     julia rules/test/runtests.jl [name...]

Base.identify_package("DeviceRules") === nothing && include("../load.jl")

using DeviceRules, LinearAlgebra, Statistics, Test

include("strict.jl")
include("differences.jl")
using .StrictArrays

@testset "DeviceRules" begin
    @testset "$name" for name in (isempty(ARGS) ? ["language", "protocol", "rules", "gradient", "docs"] : ARGS)
        include("$name.jl")
    end
end
