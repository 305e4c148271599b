using DeviceRulesCore: RuleError, python_module, registry

"Run `text` as a rule file, and return its Python or its error."
function translated(text)
    mod = Module()
    Core.eval(mod, :(using DeviceRules))
    try
        include_string(mod, text, "règles.jl")
        return python_module(registry(mod).rules, "règles.jl")
    catch failure
        while failure isa LoadError
            failure = failure.error
        end
        return failure
    end
end

@testset "refusals name the file and line" begin
    for (body, line, words) in [
        ("Ω = x[1]\n1", 2, "not elementwise"),
        ("Ω = x\nx > 0 ? 1 : 0", 3, "cannot branch"),
        ("Ω = x\nfor i in 1:2 end", 3, "straight-line"),
        ("Ω = rand(x)\n1", 2, "`rand` with 1 argument(s) is not a word"),
        ("Ω = exp.(x)\nΩ", 2, "drop the dot"),
        ("Ω = x .* x\n2x", 2, "drop the dot"),
        ("Ω = x\ny", 3, "`y` is not an operand"),
        ("Ω = x\nΔ", 3, "without `Δ`"),
        ("Ω = x\n(1, 1)", 3, "expected 1 derivative"),
        ("a = x\na = 2x\nΩ = a\n2", 3, "already defined"),
        ("lambda = x\nΩ = x\n1", 2, "reserved"),
        ("spec_of = x\nΩ = x\n1", 2, "reserved"),
        ("x′ = x\nΩ = x\n1", 2, "not a name in Python"),
        ("Ω = f(x)\n1", 2, "by other words"),
        ("Ω = [1, 2]\n1", 2, "straight-line"),
        ("1", 1, "needs its value"),
        ("Ω = x", 1, "states no derivative"),
    ]
        failure = translated("@elementwise function f(x)\n$body\nend")
        @test failure isa RuleError
        @test occursin("règles.jl:$line: ", sprint(showerror, failure))
        @test occursin(words, failure.message)
    end
    for (text, words) in [
        ("@linear function f(x)\nΩ = sum(x, 1)\nΔ\nend", "must be a static"),
        ("@linear function f(x)\nΩ = x[1]\nΔ\nend", "must be a static"),
        ("@linear function f(x)\nΩ = 2x\n2 * fill(Δ, x)\nend", "whole result"),
        ("@linear function f(x)\nΩ = 2x\n2x\nend", "does not use `Δ`"),
        ("@general function f(x)\nΩ = 2x\npullback = 2Δ\nend", "no `pushforward`"),
    ]
        @test occursin(words, translated(text).message)
    end
    @test translated("for f in (:a, :b)\n@eval @elementwise function \$f(x)\nΩ = x\ny\nend\nend").source.line == 4
end

@testset "a user's file becomes one Python module" begin
    source = translated("""
        "The logistic function."
        @elementwise function logistic(x)
            Ω = 1 / (1 + exp(-x))
            Ω * (1 - Ω)
        end

        @elementwise function softplus(x)
            Ω = logaddexp(x, 0)
            logistic(x)
        end

        @elementwise function kinked(x)
            Ω = x * ifelse(x > 0, 2, 1) - (relu(x) - x / (2 * π))
            ifelse(x > 0, 1, 1) + 1 / 2π
        end
        """)
    @test occursin("def _softplus_x(Δ: Value, x: Value) -> Value:\n    return Δ * logistic(x)\n", source)
    @test occursin("def _logistic_x(Δ: Value, Ω: Value) -> Value:\n    return Δ * Ω * (1 - Ω)\n", source)
    @test occursin("x * op.where(x > 0, op.full(2, spec_of(x)), 1) - (op.relu(x) - x / 6.283185307179586)", source)
    @test occursin("softplus = Rule(\n    \"softplus\",\n    \"elementwise\",\n    operands=(\"x\",),\n    value=_softplus,", source)
end

@elementwise function gated(x, gate)
    open = 1 / (1 + exp(-gate))
    Ω = 0.5 * x * open
    (0.5 * open, Ω * (1 - open))
end

@linear function centred(x; axes)
    Ω = x - mean(x, axes)
    Δ - mean(Δ, axes)
end

@testset "a user's rule is a Julia function" begin
    x = Survey.X
    @test gated(2f0, 0f0) === 0.5f0
    for f in (x -> sum(gated(x, x')), x -> sum(gated.(x, 0.3) .^ 2), x -> gated(tr(x), sum(x)),
        x -> sum(abs, centred(x, (1,))))
        @test agrees(gradient(f, Strict(x))[1], numeric_gradient(f, x))
    end
end
