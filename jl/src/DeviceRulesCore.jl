"""
The machinery behind DeviceRules: the rule language, its Julia and Python emitters, a ChainRules-style
protocol, and `gradient`. The rules themselves are in DeviceRules, which is the package to load.
Nothing here is public, except under the names that DeviceRules gives it.
"""
module DeviceRulesCore

using Base.Broadcast: Broadcasted, BroadcastStyle, materialize
using LinearAlgebra
using LinearAlgebra: AdjOrTrans, HermOrSym, checksquare
using Random

include("latency.jl")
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
include("words/discards.jl")
include("words/arrays.jl")
include("words/indexing.jl")
include("words/matrices.jl")
include("words/windows.jl")
include("modes.jl")

include("tracing/tape.jl")
include("tracing/loops.jl")
include("tracing/spares.jl")
include("tracing/values.jl")
include("tracing/backward.jl")
include("tracing/duals.jl")
include("tracing/operations.jl")
include("tracing/seeding.jl")
include("tracing/broadcast.jl")
include("tracing/lengths.jl")
include("tracing/trees.jl")
include("tracing/reach.jl")
include("tracing/arguments.jl")
include("tracing/aliases.jl")
include("tracing/typetests.jl")
include("tracing/transforms.jl")
include("tracing/byrule.jl")

include("overloads/claim.jl")
include("overloads/shortcuts.jl")
include("overloads/numbers.jl")
include("overloads/random.jl")
include("overloads/windows.jl")
include("overloads/indexing.jl")
include("overloads/writes.jl")
include("overloads/buffers.jl")
include("overloads/vectors.jl")
include("overloads/shapes.jl")
include("overloads/reductions.jl")
include("overloads/wrappers.jl")
include("overloads/structured.jl")
include("overloads/products.jl")
include("overloads/norms.jl")
include("overloads/systems.jl")
include("overloads/factorisations.jl")
include("overloads/qr.jl")
include("overloads/spectra.jl")
include("overloads/functions.jl")
include("overloads/inplace.jl")

include("testing/Testing.jl")

__init__() = Base.Experimental.register_error_hint(hint, MethodError)

end
