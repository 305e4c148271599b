# The checkers can fail: each planted fault is caught and named.

using DeviceRules: NoTangent, op
using DeviceRulesCore: DeviceRulesCore

@elementwise function planted_cos(x)
    Ω = cos(x)
    sin(x)
end
@samples planted_cos(reals(3))

@general function planted_square(x)
    Ω = x * x
    pullback = 2 * x * Δ
    pushforward = 2 * x * Δ
end

"`x .* x ./ 2`, with the pullback `back(Δ, x)`."
struct Planted{F} <: Function
    back::F
end
(::Planted)(x) = x .* x ./ 2
DeviceRulesCore.rrule(f::Planted, x) = f(x), Δ -> (NoTangent(), f.back(Δ, x))

@testset "test_rule" begin
    x = [0.5, -1.0, 2.0]
    @test test_rule(op.tanh)
    @test test_rule(op.sum, Float32[1 2; 3 4]; axes = (2,))
    @test test_rule(planted_square, x)
    @test test_rule(Planted((Δ, x) -> Δ .* x), x)
    @test_throws "wrong sign" test_rule(planted_cos)
    @test_throws "To reproduce: test_rule(planted_cos, [" test_rule(planted_cos)
    @test_throws "gradient: wrong value" test_rule(planted_square, x .+ im)
    @test_throws "single precision: wrong type" test_rule(Planted((Δ, x) -> 1.0 .* Δ .* x), x)
    @test_throws "scalar indexing" test_rule(Planted((Δ, x) -> [Δ[i] * x[i] for i in 1:3]), x)
    @test_throws "met a device array" test_rule(Planted((Δ, x) -> Δ .* x .* ones(3)), x)
    @test_throws "has size (3, 1)" test_rule(Planted((Δ, x) -> reshape(Δ .* x, 3, 1)), x)
    @test_throws "shares memory with operand 1" test_rule(Planted((Δ, x) -> x .*= Δ), x)
    @test_throws "changed its cotangent" test_rule(Planted((Δ, x) -> Δ .*= x), x)
    @test_throws "has no @samples" test_rule(planted_square)
end

@testset "test_gradient" begin
    verdict(other; options...) = only(test_gradient(other; pattern = "tr(x * W)", options...).findings).verdict
    @test verdict(gradient) === :passed
    @test verdict(gradient; upload = identity) === :passed
    @test verdict((f, x) -> (-1 .* gradient(f, x)[1],)) === :wrong_value
    @test verdict((f, x) -> (Array(gradient(f, x)[1]),)) === :wrong_type
    @test verdict((f, x) -> (1.0 .* gradient(f, x)[1],)) === :wrong_type
    @test verdict((f, x) -> (x .= gradient(f, x)[1],)) === :aliased
    @test verdict((f, x) -> error("no rule")) === :unsupported

    faulty(other, pattern) = only(test_gradient(other; pattern, upload = identity).findings).verdict
    @test faulty((f, x) -> (gradient(f, x)[1] .* (x .!= 0),), "det([1 3") === :wrong_value  # a short cut at 0
    @test faulty((f, x) -> (nothing,), "m.weight") === :wrong_value
    constant(f, x) = x isa DeviceRules.TracedArray ? (zero(x),) : gradient(f, x)  # an inner gradient is lost
    @test faulty(constant, "D(y -> s(y * y), x)") === :wrong_value
end
