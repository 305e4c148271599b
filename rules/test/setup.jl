Base.identify_package("DeviceRules") === nothing && include("../load.jl")

using DeviceRules, LinearAlgebra, Statistics, Test
using DeviceRules.Testing: HostAccess, Strict, Survey, agrees, direction, host, numeric_gradient, passed, slope
