"""
The machinery behind DeviceRules: the rule language, its Julia and Python emitters, a ChainRules-style
protocol, and `gradient`. The rules themselves are in DeviceRules, which is the package to load.
Nothing here is public, except under the names that DeviceRules gives it.
"""
module DeviceRulesCore

using Base.Broadcast: Broadcasted, BroadcastStyle, materialize
using LinearAlgebra

include("protocol.jl")

include("language/ir.jl")
include("language/vocabulary.jl")
include("language/registry.jl")
include("language/parse.jl")
include("language/julia.jl")
include("language/macros.jl")
include("language/table.jl")
include("language/python.jl")
include("language/samples.jl")
include("language/python_samples.jl")

include("words/like.jl")
include("words/scalars.jl")
include("words/arrays.jl")
include("words/indexing.jl")
include("words/matrices.jl")
include("words/windows.jl")
include("modes.jl")

include("tracing/tape.jl")
include("tracing/backward.jl")
include("tracing/duals.jl")
include("tracing/shortcuts.jl")
include("tracing/numbers.jl")
include("tracing/broadcast.jl")
include("tracing/arrays.jl")
include("tracing/reductions.jl")
include("tracing/linalg.jl")
include("tracing/factorisations.jl")
include("tracing/qr.jl")
include("tracing/arguments.jl")
include("tracing/transforms.jl")
include("tracing/byrule.jl")
include("tracing/warm.jl")

include("testing/Testing.jl")

__init__() = Base.Experimental.register_error_hint(hint, MethodError)

end
