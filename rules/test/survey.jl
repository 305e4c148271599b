# The expressions of survey.txt, as functions of one array, with their gradients by finite differences.
module Survey

using LinearAlgebra, Statistics
using ..Main: numeric_gradient

const X = [0.9 -0.4 0.3 1.45; 0.2 1.1 -0.7 0.6; -1.2 0.8 1.5 -0.1; 0.7 -0.35 0.45 -1.0]
const V = [0.6, -1.4, 0.9, 0.3]
const CONSTANT = [0.5 1.2 -0.3 0.8; -0.9 0.4 1.1 0.2; 0.7 -0.6 0.1 1.4; -0.2 1.0 -1.3 0.6]

s(y) = sum(abs2, y)

struct Entry
    text::String
    f::Function  # of the input, W and IDX
    input::Array{Float64}
end

const ENTRIES = map(filter(!startswith("#"), readlines(joinpath(@__DIR__, "survey.txt")))) do text
    name, input = occursin(r"\bv\b", text) ? (:v, V) : (:x, X)
    return Entry(text, @eval(($name, W, IDX) -> $(Meta.parse(text))), input)
end

expected(entry::Entry) = numeric_gradient(x -> entry.f(x, CONSTANT, [1, 1, 3]), entry.input)

"The Float32 input on the device that `upload` leads to, and the expression as a function of it."
function on(upload, entry::Entry)
    W, IDX, f = upload(Float32.(CONSTANT)), upload([1, 1, 3]), entry.f
    return upload(Float32.(entry.input)), x -> f(x, W, IDX)
end

end
