Base.identify_package("DeviceRules") === nothing && include("../load.jl")

using DeviceRules, LinearAlgebra, Statistics, Test

include("strict.jl")
include("differences.jl")
include("survey.jl")
using .StrictArrays
