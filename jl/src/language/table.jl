# What Python's table of operations holds besides their kinds and their rules.

"How a reduction or an update joins two values."
const COMBINERS = Dict(
    :sum => "add", :prod => "mul", :max => "max", :min => "min", :any => "max", :all => "min",
    :setindex => "set", :addindex => "add", :mulindex => "mul", :maxindex => "max", :minindex => "min")

facts(pairs...) = Dict(word => fact for (fact, words) in pairs for word in words)

"A result's shape, where its kind does not tell: in Python, from the first and last operands' and the statics."
const SHAPES = facts(
    "(*batch(a, b), a[-2], b[-1])" => (:matmul, :solve, :solve_lower, :solve_upper),
    "(*a[:-2], 1, 1)" => (:det,),
    "(*a[:-2], 2, 1)" => (:slogdet,),
    "(*a[:-2], 1, a[-1])" => (:eigvalsh, :eigvals, :svdvals),
    "(*a[:-2], a[-2] + a[-1], a[-1])" => (:qr, :svdvecs, :svdvecs_adjoint),
    "(*a[:-1], a[-2])" => (:svdbasis,),
    "(2, *a[:-2], min(a[-2:]))" => (:assignment,),
    "(*a[: -len(windows) - 1], b[-len(windows) - 2], *[w[5] for w in windows])" => (:convolve,),
    "(*a[: -len(windows) - 1], b[-len(windows) - 1], *[w[0] for w in windows])" => (:convolve_back,),
    "(*a[: -len(windows) - 2], b[-len(windows) - 1], a[-len(windows) - 1], *[w[1] for w in windows])" => (:correlate,),
    "()" => (:trace,),
    "(*a[:axis], 1, *a[axis + 1 :])" => (:argmax, :argmin),
    "(*a[:axis], places[-1].steps[0][1][axis].stop, *a[axis + 1 :])" => (:concatenate,),
    "a" => (:flip,))

"A result's element type, where it is neither that of NumPy's ufunc nor the operands' common one."
const DTYPES = facts(
    "real" => (:real, :imag, :eigvalsh, :svdvals),
    "complex" => (:eigvals, :eigvecs, :fft),
    "index" => (:argmax, :argmin, :argsort, :assignment),
    "static" => (:cast,),
    "branches" => (:where,),
    "last" => (:conj, :erf, :erfc, :gammaln, :digamma, :hurwitz))

"The operations that have no derivative: their kind, operands and statics, and their names."
const UNDERIVED = [
    (:elementwise, (:x,), ()) => (:logical_not, :invert, :isfinite, :isinf, :isnan),
    (:elementwise, (:x, :y), ()) => (:less, :less_equal, :greater, :greater_equal, :equal, :not_equal,
        :floor_divide, :bitwise_and, :bitwise_or, :bitwise_xor, :left_shift, :right_shift),
    (:copy, (:x,), ()) => (:stop_gradient,),
    (:view, (:x,), (:key,)) => (:slice,),
    (:reduction, (:x,), (:axes,)) => (:any, :all),
    (:along_axis, (:x,), (:axis,)) => (:argmax, :argmin, :argsort),
    (:matrix, (:a,), ()) => (:assignment,),
    (:matrix, (:a,), (:adjoint,)) => (:svdbasis,)]

"""
The operations that have several results, each of which is a word with a rule of its own. One factorisation
gives them all, and each result's derivative reads the others.
"""
const JOINT = [
    :eigh => (:eigvalsh, :eigvecsh), :eigh_upper => (:eigvalsh, :eigvecsh_upper), :eig => (:eigvals, :eigvecs),
    :svd => (:svdvals, :svdvecs), :svd_adjoint => (:svdvals, :svdvecs_adjoint)]

"The kind of a rule that devices implement. Any other follows from its form."
function kind_of(rule::Rule)
    rule.value === nothing || return rule.form === :elementwise ? :elementwise : :composite
    return first(word.kind for word in values(NATIVE) if word.name === rule.name)
end

replaced(f, node::Node) = something(f(node), node)
replaced(f, node::Call) = @something f(node) Call(node.word, Node[replaced(f, arg) for arg in node.args], node.own)

function replaced(f, formula::Formula, inputs::Vector{Symbol}, before = Pair{Symbol,Node}[])
    locals = Pair{Symbol,Node}[before; [name => replaced(f, node) for (name, node) in formula.locals]]
    return Formula(replaced(f, formula.result), locals, inputs)
end

iscall(node::Node, word::Symbol, operand::Symbol) = isword(node, word) && only(node.args) == Name(operand)

"The rule for result `k` of a joint operation. It reads the results `Ω1` and `Ω2`, and factorises nothing."
function as_part(rule::Rule, k::Int, words)
    results, operand = [:Ω1, :Ω2], only(rule.operands)
    function result(node::Node)
        node == Name(:Ω) && return Name(results[k])
        for (_, alike) in JOINT, (j, word) in enumerate(alike)
            alike[1] === words[1] && iscall(node, word, operand) && return Name(results[j])
        end
    end
    derived(formulas) = Union{Formula,Nothing}[replaced(result, f, [:Δ; results; operand]) for f in formulas]
    return Rule(rule.name, rule.form, rule.operands, rule.statics, false, nothing, derived(rule.pullbacks),
        derived(rule.pushforwards), rule.source)
end

"The formula with one factorisation, if it takes several results of the same one."
function factorising_once(formula::Formula, operand::Symbol)
    inputs = unique(Symbol[x.name for x in formula.reads])
    for (name, words) in JOINT
        found = Set{Int}()
        function result(node::Node)
            k = findfirst(word -> iscall(node, word, operand), words)
            return k === nothing ? nothing : (push!(found, k); call(:item, Name(:_factors), Literal(k - 1)))
        end
        joint = replaced(result, formula, inputs, Pair{Symbol,Node}[:_factors => call(name, Name(operand))])
        length(found) == length(words) && return Formula(formula.reads, joint.locals, joint.result)
    end
    return formula
end
