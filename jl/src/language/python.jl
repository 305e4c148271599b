# From the IR to Python source.

const PYTHON_WIDTH = 110

# Symbol and binding strength. Comparisons bind weakest, and never chain.
const PYTHON_OPERATORS = Dict(
    :equal => ("==", 1), :not_equal => ("!=", 1), :less => ("<", 1), :less_equal => ("<=", 1),
    :greater => (">", 1), :greater_equal => (">=", 1), :logical_or => ("|", 2), :logical_and => ("&", 3),
    :add => ("+", 4), :subtract => ("-", 4), :multiply => ("*", 5), :divide => ("/", 5))
const UNARY, ATOM = 6, 7

python(x::Bool) = x ? "True" : "False"
python(x::Real) = isnan(x) ? "nan" : isinf(x) ? (x < 0 ? "-inf" : "inf") : string(x)
python(x::Complex) =
    iszero(real(x)) && isfinite(x) ? "$(imag(x))j" : "complex($(python(real(x))), $(python(imag(x))))"

function strength(node::Node)
    node isa Call && !node.own || return ATOM
    node.word === :negative && return UNARY
    return haskey(PYTHON_OPERATORS, node.word) ? PYTHON_OPERATORS[node.word][2] : ATOM
end

# `like` is the suffix of an operand's stand-in: none in a value, which has the operand itself.
python(node::Name, like::String) = string(node.name)
python(node::LikeOf, like::String) = isempty(like) ? "spec_of($(node.name))" : string(node.name, like)
python(node::Literal, like::String) = python(node.value)

function python(node::Call, like::String)
    args = [python(arg, like) for arg in node.args]
    operand(i, least) = strength(node.args[i]) < least ? "($(args[i]))" : args[i]
    node.own && return "$(node.word)($(join(args, ", ")))"
    isbytype(node) && return "($(args[2]) if $(args[1]) else $(args[3]))"
    if haskey(PYTHON_OPERATORS, node.word)
        symbol, level = PYTHON_OPERATORS[node.word]
        return "$(operand(1, max(level, 2))) $symbol $(operand(2, level + 1))"
    end
    node.word === :negative && return "-" * operand(1, ATOM)
    node.word === :item && return "$(args[1])[$(args[2])]"
    node.word in (:shape, :dtype) && return "$(args[1]).$(node.word)"
    return "op.$(node.word)($(join(args, ", ")))"
end

"`head(items)tail` on one line if it fits, and otherwise with an item on each."
function wrapped(head::String, items, tail::String = "")
    line = "$head($(join(items, ", ")))$tail"
    return length(line) <= PYTHON_WIDTH ? line : "$head(\n$(join("    $item,\n" for item in items)))$tail"
end

python_tuple(items) = length(items) == 1 ? "($(only(items)),)" : "($(join(items, ", ")))"

"The lines that return `result`, with those of `locals` that it needs."
function python_body(result::Node, locals, like::String)
    if isbytype(result)
        condition, taken, otherwise = result.args
        indented = "    " .* python_body(taken, locals, like)
        return ["if $(python(condition, like)):"; indented; python_body(otherwise, locals, like)]
    end
    assignments = ["$name = $(python(node, like))" for (name, node) in Formula(result, locals, Symbol[]).locals]
    return [assignments; "return $(python(result, like))"]
end

function python_function(name::String, parameters, result::Node, locals, like::String)
    header = wrapped("def $name", ["$parameter: Value" for parameter in parameters], " -> Value:")
    return join([header; "    " .* python_body(result, locals, like)], "\n")
end

"Where a partial is the literal 0, the operand is discarded, and a mask keeps an infinite slope before it out."
function discarding(term::Node)
    isword(term, :where) && !isbytype(term) || return term
    condition, taken, otherwise = term.args
    isliteral(otherwise, 0) && return call(:masked, taken, condition)
    return isliteral(taken, 0) ? call(:masked, otherwise, call(:logical_not, condition)) : term
end

quoted(names) = python_tuple(["\"$name\"" for name in names])

"What the table says of an operation that devices implement, as keyword arguments."
function table_fields(name::Symbol, statics)
    fields = String[]
    haskey(COMBINERS, name) && push!(fields, "combiner=\"$(COMBINERS[name])\"")
    haskey(SHAPES, name) && push!(fields, "shape=lambda $(join([:a, :b, statics...], ", ")): $(SHAPES[name])")
    haskey(DTYPES, name) && push!(fields, "dtype=\"$(DTYPES[name])\"")
    return fields
end

"The top-level statements for one rule: its functions, then the `Rule`, under the name `variable`."
function python_blocks(rule::Rule, variable = rule.name; builtin::Bool)
    blocks = String[]
    function define(formulas, suffix)
        names = map(formulas, rule.operands) do formula, operand
            formula === nothing && return "None"
            name = "_$(lstrip(string(variable), '_'))_$operand$suffix"
            result = rule.form === :elementwise ? discarding(formula.result) : formula.result
            push!(blocks, python_function(name, python.(formula.reads, "_like"), result, formula.locals, "_like"))
            return name
        end
        return python_tuple(names)
    end
    fields = ["\"$(rule.name)\"", "\"$(rule.form)\"", "operands=$(quoted(rule.operands))"]
    isempty(rule.statics) || push!(fields, "statics=$(quoted(rule.statics))")
    if rule.value !== nothing
        (; result, locals) = factorising_once(rule.value, rule.operands[1])
        push!(blocks, python_function("_$(rule.name)", [rule.operands; rule.statics], result, locals, ""))
        push!(fields, "value=_$(rule.name)")
    end
    push!(fields, "pullbacks=$(define(rule.pullbacks, ""))")
    rule.form === :general && push!(fields, "pushforwards=$(define(rule.pushforwards, "_forward"))")
    rule.variadic && push!(fields, "variadic=True")
    push!(fields, "kind=\"$(kind_of(rule))\"")
    builtin && append!(fields, table_fields(rule.name, rule.statics))
    return push!(blocks, wrapped("$variable = Rule", fields))
end

"The operations whose results are among these rules."
function joint_blocks(rules::Vector{Rule})
    blocks, by_name = String[], Dict(rule.name => rule for rule in rules)
    for (name, words) in JOINT
        all(word -> haskey(by_name, word), words) || continue
        parts = ["_$(name)_$word" for word in words]
        for (k, word) in enumerate(words)
            append!(blocks, python_blocks(as_part(by_name[word], k, words), parts[k]; builtin = true))
        end
        fields = ["\"$name\"", "\"general\"", "operands=(\"a\",)", "kind=\"matrix\"", "parts=$(python_tuple(parts))"]
        push!(blocks, wrapped("$name = Rule", fields))
    end
    return blocks
end

function underived_blocks()
    return [
        wrapped("$(name)_ = Rule", [
            "\"$name\""; "\"constant\""; "operands=$(quoted(operands))"; "statics=$(quoted(statics))";
            "kind=\"$kind\""; table_fields(name, statics)])
        for ((kind, operands, statics), names) in UNDERIVED for name in names]
end

"""
    python_module(rules, origin)

The source of a Python module that defines `rules`. `origin` names their file in its header.
"""
function python_module(rules::Vector{Rule}, origin::AbstractString; builtin::Bool = false)
    blocks, defined = String[], Set{String}()
    for rule in rules, block in python_blocks(rule; builtin)
        name = match(r"^(?:def )?(\w+)", block)[1]
        name in defined && throw(RuleError(rule.source, "two rules both need the Python name `$name`"))
        push!(defined, name)
        push!(blocks, block)
    end
    return python_module(builtin ? [blocks; joint_blocks(rules)] : blocks, origin)
end

function python_module(blocks::Vector{String}, origin::AbstractString)
    body = join("\n\n$block\n" for block in blocks)
    uses(name) = occursin(Regex("\\b$name\\b"), body)
    constants, imports = filter(uses, ["inf", "nan"]), filter(uses, ["Value", "op", "spec_of"])
    header = "# Generated from $(escape_string(origin)), do not edit.\n"
    isempty(constants) || (header *= "\nfrom math import $(join(constants, ", "))\n")
    # `Rule` is a name that users' rules cannot take.
    isempty(blocks) || (header *= "\nfrom devicerules.core.primitive import Operation as Rule\n")
    isempty(imports) || (header *= "from devicerules.core.primitive import $(join(imports, ", "))\n")
    occursin(": (*batch(a, b)", body) && (header *= "from devicerules_gpu.shapes import batch\n")
    return header * (startswith(body, "\n\ndef ") ? body : chop(body; head = 1, tail = 0))
end
