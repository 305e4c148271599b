module DeviceRulesCore

export @elementwise, @linear, @general, @samples

include("language/ir.jl")
include("language/vocabulary.jl")
include("language/parse.jl")
include("language/macros.jl")
include("language/python.jl")
include("language/samples.jl")
include("words/scalars.jl")

function evaluate end
function apply end
function rrule end
function frule end
function reverse_rule end
function forward_rule end
struct Like end

end
