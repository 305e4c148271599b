# Every rule on its samples, in both modes, against finite differences, on the strict array.

using DeviceRules: op, rrule, frule, unthunk, AbstractZero, NoTangent, ZeroTangent
using DeviceRulesCore: definition, pullbacks, registry

strict(x) = x isa Array ? Strict(x) : x

function check_sample(sample, strict)
    (; f, operands, statics) = sample
    value, back = rrule(f, map(strict, operands)..., statics...)
    @test agrees(value, f(operands..., statics...))
    Δ = direction(host(value))
    cotangents = back(strict(Δ))
    @test length(cotangents) == 1 + length(operands) + length(statics)
    for (i, x) in enumerate(operands)
        eltype(x) === Bool && (@test cotangents[i+1] === NoTangent(); continue)
        at(x) = f(setindex!(copy(operands), x, i)..., statics...)
        dense(tangent, like) = tangent isa AbstractZero ? strict(zero(host(like))) : tangent

        cotangent = dense(unthunk(cotangents[i+1]), x)
        @test typeof(cotangent) === typeof(strict(x))
        @test agrees(cotangent, numeric_gradient(x -> real(dot(Δ, at(x))), x))

        ẋ = direction(x, 2)
        tangents = setindex!(Any[ZeroTangent() for _ in cotangents], strict(ẋ), i + 1)
        tangent = dense(frule(tangents, f, map(strict, operands)..., statics...)[2], value)
        @test agrees(tangent, slope(t -> at(x + t * ẋ)))
    end
end

@testset "samples" begin
    (; rules, samples) = registry(DeviceRules)
    @test Set(rule.name for rule in rules) == Set(definition(sample.f).name for sample in samples)
    @testset "$(sample.f)" for sample in samples
        # A number broadcast to a shape has no device to go to.
        check_sample(sample, sample.f === op.broadcast && sample.operands[1] isa Number ? identity : strict)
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
