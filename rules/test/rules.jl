# Every rule on its samples, in both modes, against finite differences, on the strict array.

using DeviceRules: op, rrule, unthunk
using DeviceRulesCore: definition, pullbacks, registry

@testset "samples" begin
    (; rules, samples) = registry(DeviceRules)
    @test Set(rule.name for rule in rules) == Set(definition(sample.f).name for sample in samples)
    @testset "$(sample.f)" for sample in samples
        # A number broadcast to a shape has no device to go to.
        @test test_rule(sample; upload = sample.f === op.broadcast && sample.operands[1] isa Number ? identity : Strict)
    end
end

"The cotangents of the operands when the result's is all ones."
function cotangents(f, args...)
    value, back = rrule(f, args...)
    return map(unthunk, Base.tail(back(one.(value))))
end

@testset "kinks, ties and infinities" begin
    @test cotangents(op.power, [0.0, 0.0, 0.0], [0.0, 1.0, 2.0]) == ([0, 1, 0], [0, 0, 0])
    @test cotangents(op.abs, [-2.0, 0.0, 3.0])[1] == [-1, 0, 1]
    @test cotangents(op.hypot, 0.0, 0.0) == (0, 0)
    @test cotangents(op.root, [0.0, 4.0])[1] == [0, 0.25]
    @test cotangents(op.relu, [-1.0, 0.0, 1.0])[1] == [0, 0, 1]
    @test isnan(op.relu(NaN))
    @test cotangents(op.maximum, [1.0, 2.0, 3.0, NaN], 2.0)[1] == [0, 0.5, 1, 1]
    @test cotangents(op.minimum, [1.0, 2.0, 3.0, NaN], 2.0)[1] == [1, 0.5, 0, 1]
    @test cotangents(op.clip, [-3.0, -1.0, 0.0, 2.0], -1.0, 2.0) == ([0, 1, 1, 1], 1, 0)
    @test cotangents(op.max, [3.0, 1.0, 3.0], nothing)[1] == [0.5, 0, 0.5]
    @test cotangents(op.min, [3.0, NaN], nothing)[1] == [0, 1]
    @test cotangents(op.logaddexp, [-Inf, Inf, Inf, -Inf], [-Inf, Inf, 1.0, 1.0]) ==
          ([0.5, 0.5, 1, 0], [0.5, 0.5, 0, 1])
    @test op.logsumexp([-Inf, -Inf], nothing) == -Inf
    @test cotangents(op.logsumexp, [-Inf, -Inf], nothing)[1] == [0, 0]
    @test cotangents(op.logsumexp, Float32[-1e9, -1e9], nothing)[1] == [0.5, 0.5]
    @test op.softmax([800.0, 800.0, -Inf], nothing) == [0.5, 0.5, 0]
    @test cotangents(op.maxindex, [3.0, 7.0], [3.0, 3.0], ([1, 1],), true)[1:2] == ([1 / 3, 1], [1 / 3, 1 / 3])
    @test cotangents(op.maxindex, [3.0, 7.0], [3.0, 3.0], ([1, 1],), false)[1:2] == ([0, 1], [0.5, 0.5])
    @test op.setindex([0.0, 0.0], [1.0, 2.0, 3.0], ([2, 2, 1],)) == [3, 2]
end

@testset "literals do not widen" begin
    for f in (op.exp2, op.log10, op.root, op.relu)
        derivative = only(pullbacks(f, 1f0, (1f0,), ()))
        @test derivative.formula(1f0, derivative.saved...) isa Float32
    end
end
