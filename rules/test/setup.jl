Base.identify_package("DeviceRules") === nothing && include("../load.jl")

using DeviceRules, LinearAlgebra, Statistics, Test
using DeviceRules.Testing: HostAccess, Strict, Survey, direction, host, numeric_gradient, passed, slope

agrees(a, b) = size(a) == size(b) && isapprox(host(a), host(b); rtol = 1e-6, atol = 1e-7)

const FULL = "--full" in ARGS
const CHECKS = Ref(0)

s(y) = sum(abs2, y)

"A number that every element of `y` enters differently, with its sign and phase."
weighed(y::Number) = real(y * (0.8 + 0.3im)) + abs2(y) / 3
weighed(y::AbstractArray) = sum(weighed.(y .* reshape(1:length(y), size(y)) ./ length(y)))
weighed(y::Tuple) = sum(weighed, y)

"Each expression of the block as its text and a function of `x`."
macro cases(block)
    lines = filter(line -> !(line isa LineNumberNode), block.args)
    text(line) = replace(string(Base.remove_linenums!(deepcopy(line))), r"^begin\s+|\s+end$" => "", r"\s*\n\s*" => "; ")
    return esc(:(Any[$((:($(text(line)) => x -> $line) for line in lines)...)]))
end

"""
Test that `f` has its own value at `x`, the right gradient, and with `order = 2` the right derivative of that.
Without `--full`, only each fourth such call takes that one.
"""
function check(f, x, upload = Strict; order = 1)
    given = upload(copy(x))
    value, (g,) = withgradient(f, given)
    @test value ≈ f(copy(x))
    @test typeof(g) === typeof(given) && host(given) == x
    @test agrees(g, numeric_gradient(x -> f(copy(x)), x))
    order == 2 && (FULL || (CHECKS[] += 1) % 4 == 0) || return
    v = direction(x)
    (found,) = gradient(x -> real(dot(upload(v), only(gradient(f, x)))), given)
    @test isapprox(host(found), slope(t -> only(gradient(f, x + t * v))); rtol = 1e-5, atol = 1e-6)
end

const WIDE = [0.9 -0.4 0.3; 0.2 1.1 -0.7]
const GENERAL = [2.0 0.3 -0.5; 0.1 -1.5 0.4; 0.7 0.2 1.8]
const TALL = [0.9 -0.4; 0.2 1.1; -1.2 0.8]

"All the cases with `--full`, and else `count` of them, the same on every run."
sampled(cases, count) = FULL ? cases : vec(cases)[sortperm(mod.((1:length(cases)) .^ 2 .* 0.618034, 1))[1:count]]
