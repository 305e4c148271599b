# Makes `using DeviceRules` find this checkout, with no registry and nothing to instantiate.
# Julia looks for a dependency no further down the path than its dependent, so the core comes first.
pushfirst!(LOAD_PATH, joinpath(dirname(@__DIR__), "jl"), @__DIR__)
