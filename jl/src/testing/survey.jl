# The expressions of survey.txt and programs.txt, as functions of one array, run against any `gradient` function.

module Survey

const X = [0.9 -0.4 0.3 1.45; 0.2 1.1 -0.7 0.6; -1.2 0.8 1.5 -0.1; 0.7 -0.35 0.45 -1.0]
const V = [0.6, -1.4, 0.9, 0.3]
const CONSTANT = [0.5 1.2 -0.3 0.8; -0.9 0.4 1.1 0.2; 0.7 -0.6 0.1 1.4; -0.2 1.0 -1.3 0.6]
const INDICES = [1, 1, 3]

const STARTS = [0.0, 1.0, -1.0, 0.0]

struct Model{W}
    weight::W
end
closure(weight) = y -> weight * y

"An argument's name in the expressions, its numbers, the argument that holds them, and the way back from its gradient."
const ARGUMENTS = [
    (:v, V, identity, identity), (:z, STARTS, identity, identity), (:h, STARTS, identity, identity),
    (:m, X, Model, g -> g.weight), (:d, X, x -> Dict(:weight => x), g -> g[:weight]), (:c, X, closure, g -> g.weight),
    (:x, X, identity, identity)]

"Whether `name` is read in the expression, and is not assigned there."
isargument(name::Symbol, text) = contains(text, Regex("\\b$name\\b")) && !contains(text, Regex("\\b$name = "))

function texts(file)
    include_dependency(file)
    return filter(line -> !isempty(line) && !startswith(line, "#"), readlines(joinpath(@__DIR__, file)))
end
const EXPRESSIONS = texts("survey.txt")
const TEXTS = [EXPRESSIONS; texts("programs.txt")]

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
        name, input, wrap, unwrap = first(filter(row -> Survey.isargument(first(row), text), Survey.ARGUMENTS))
        f = Core.eval(scope, :(($name, W, IDX, D) -> $(Meta.parse(text))))
        check() = Base.invokelatest(check_expression, gradient, f, input, wrap, unwrap, name === :h ? identity : upload)
        return attempt(check, text; otherwise = :unsupported)
    end
    return Report(string(gradient), findings)
end

function check_expression(gradient, f, input, wrap, unwrap, upload)
    x, W, IDX = upload(Float32.(input)), upload(Float32.(Survey.CONSTANT)), upload(copy(Survey.INDICES))
    found = only(gradient(x -> f(x, W, IDX, (f, y) -> only(gradient(f, y))), wrap(x)))
    g = found === nothing ? found : unwrap(found)
    g isa AbstractArray || conclude(:wrong_value, "The gradient is $(repr(g)).")
    # A lazy wrapper around the device's array, such as an `Adjoint`, is a defensible convention.
    stored = parent(g)
    if eltype(g) !== Float32 || !(x isa Array || nameof(typeof(stored)) === nameof(typeof(x)))
        conclude(:wrong_type, "The gradient is a $(typeof(g)), not a $(typeof(x)).")
    end
    size(g) == size(x) || conclude(:wrong_type, "The gradient has size $(size(g)), not $(size(x)).")
    inner(f, y) = numeric_gradient(f, y; step = 1e-3)  # a wide step, so that its rounding survives the outer one
    expected = numeric_gradient(x -> f(wrap(x), Survey.CONSTANT, Survey.INDICES, inner), input)
    require_close("The gradient", similar(x) .= g, "finite differences", expected; rtol = 1e-4, atol = 0)
    Base.mightalias(g, x) && conclude(:aliased, "The gradient shares memory with the input.")
    host(x) == Float32.(input) || conclude(:aliased, "The input was changed.")
    return nothing
end
