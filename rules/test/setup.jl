Base.identify_package("DeviceRules") === nothing && include("../load.jl")

using DeviceRules, LinearAlgebra, Statistics, Test
using DeviceRules.Testing: HostAccess, Strict, Survey, direction, host, numeric_gradient, passed

agrees(a, b) = size(a) == size(b) && isapprox(host(a), host(b); rtol = 1e-6, atol = 1e-7)
