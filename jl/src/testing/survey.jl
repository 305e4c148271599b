# The expressions of survey.txt, as functions of one array, run against any `gradient` function.

module Survey

const X = [0.9 -0.4 0.3 1.45; 0.2 1.1 -0.7 0.6; -1.2 0.8 1.5 -0.1; 0.7 -0.35 0.45 -1.0]
const V = [0.6, -1.4, 0.9, 0.3]
const CONSTANT = [0.5 1.2 -0.3 0.8; -0.9 0.4 1.1 0.2; 0.7 -0.6 0.1 1.4; -0.2 1.0 -1.3 0.6]
const INDICES = [1, 1, 3]

include_dependency("survey.txt")
const TEXTS = filter(!startswith("#"), readlines(joinpath(@__DIR__, "survey.txt")))

# The package does not depend on Statistics, so the expressions are evaluated only when they are asked for.
function sandbox()
    statistics = Base.require(Base.PkgId(Base.UUID("10745b16-79ce-11e8-11f9-7d13ad32a3b2"), "Statistics"))
    scope = Module(:Expressions)
    for source in (parentmodule(Survey).LinearAlgebra, statistics)
        Core.eval(scope, :(const $(nameof(source)) = $source))
        Core.eval(scope, :(using .$(nameof(source))))
    end
    Core.eval(scope, :(s(y) = sum(abs2, y)))
    return scope
end

end

"""
    test_gradient(gradient; upload = Strict, pattern = "")

Run the expression cases that contain `pattern` on `gradient(f, x)`, which returns a tuple as Zygote's does.
`upload` takes an `Array` to the device: `CuArray`, `JLArray`, or `identity` for the host. Returns a report;
`faults(report)` lists the wrong values and the gradients that left the device, and an expression that
`gradient` refuses is unsupported.
"""
function test_gradient(gradient; upload = Strict, pattern = "")
    texts = filter(contains(pattern), Survey.TEXTS)
    isempty(texts) && throw(ArgumentError("no expression contains $(repr(pattern))"))
    scope = Survey.sandbox()
    findings = map(texts) do text
        name, input = occursin(r"\bv\b", text) ? (:v, Survey.V) : (:x, Survey.X)
        f = Core.eval(scope, :(($name, W, IDX) -> $(Meta.parse(text))))
        check() = Base.invokelatest(check_expression, gradient, f, input, upload)
        return attempt(check, text; otherwise = :unsupported)
    end
    return Report(string(gradient), findings)
end

function check_expression(gradient, f, input, upload)
    x, W, IDX = upload(Float32.(input)), upload(Float32.(Survey.CONSTANT)), upload(copy(Survey.INDICES))
    g = only(gradient(x -> f(x, W, IDX), x))
    g isa AbstractArray || conclude(:wrong_value, "The gradient is $(repr(g)).")
    # A lazy wrapper around the device's array, such as an `Adjoint`, is a defensible convention.
    stored = parent(g)
    if eltype(g) !== Float32 || !(x isa Array || nameof(typeof(stored)) === nameof(typeof(x)))
        conclude(:wrong_type, "The gradient is a $(typeof(g)), not a $(typeof(x)).")
    end
    size(g) == size(x) || conclude(:wrong_type, "The gradient has size $(size(g)), not $(size(x)).")
    expected = numeric_gradient(x -> f(x, Survey.CONSTANT, Survey.INDICES), input)
    require_close("The gradient", similar(x) .= g, "finite differences", expected; rtol = 1e-4, atol = 0)
    Base.mightalias(g, x) && conclude(:aliased, "The gradient shares memory with the input.")
    host(x) == Float32.(input) || conclude(:aliased, "The input was changed.")
    return nothing
end
