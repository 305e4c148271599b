# From a rule's syntax to the IR. Anything outside the grammar is refused with its file and line.

mutable struct Parser
    const mod::Module
    const form::Symbol
    source::LineNumberNode
    spelling::Symbol
    self::Union{Word,Nothing}
    operands::Vector{Symbol}
    statics::Vector{Symbol}
    variadic::Bool
    locals::Vector{Pair{Symbol,Node}}
end

refuse(p::Parser, message::String) = throw(RuleError(p.source, message))

# The language's own names, those that the generated Python uses, and Python's keywords.
const RESERVED = Symbol.(split("""
    Δ Ω position pullback pushforward nothing
    op spec_of complex inf nan Rule Value
    False None True and as assert async await class def del elif except from in is lambda nonlocal not or pass
    raise with yield"""))

"Check a name that the rule introduces. It must be usable as it stands in Python too."
function fresh(p::Parser, name)
    name isa Symbol || refuse(p, "expected a plain name, found `$name`")
    text = string(name)
    portable = occursin(r"^\p{L}[\p{L}0-9_]*$", text) && Base.Unicode.normalize(text, :NFKC) == text
    portable || refuse(p, "`$name` is not a name in Python; use letters, digits and underscores")
    if name in RESERVED || haskey(CONSTANTS, name) || endswith(text, "_like")
        refuse(p, "the name `$name` is reserved; choose another")
    end
    isvariable(p, name) && refuse(p, "`$name` is already defined; a formula assigns each name once")
    return name
end

isvariable(p::Parser, name) = name in p.operands || name in p.statics || name in first.(p.locals)

parse_node(p::Parser, x) = refuse(p, "`$(repr(x))` is not allowed in a rule")
parse_node(p::Parser, x::Union{Bool,Int,Float64}) = Literal(x)
parse_node(p::Parser, x::Float32) = Literal(parse(Float64, string(x)))

function parse_node(p::Parser, name::Symbol)
    if name === :Δ && p.form === :elementwise
        refuse(p, "an elementwise rule states partial derivatives, without `Δ`")
    end
    haskey(CONSTANTS, name) && return Literal(CONSTANTS[name])
    known = name in (:Δ, :Ω) || isvariable(p, name) || (p.variadic && name === :position)
    return known ? Name(name) : refuse(p, "`$name` is not an operand, a static or an earlier local")
end

function parse_node(p::Parser, ex::Expr)
    if ex.head === :call && ex.args[1] isa Symbol
        return parse_call(p, ex.args[1], ex.args[2:end])
    elseif ex.head === :ref && length(ex.args) == 2
        ex.args[1] in p.statics || return parse_call(p, :getindex, ex.args)
        ex.args[2] === :position || refuse(p, "a static can be indexed only by `position`")
        return call(:item, Name(ex.args[1]), parse_node(p, :position))
    elseif ex.head === Symbol("'")
        return parse_call(p, :adjoint, ex.args)
    elseif ex.head in (:if, :&&, :||, :comparison)
        refuse(p, "a rule cannot branch; use `ifelse`, `&` and `|`")
    elseif ex.head === :. && Meta.isexpr(ex.args[2], :tuple)
        refuse(p, "words broadcast by themselves; drop the dot in `$ex`")
    end
    refuse(p, "`$(Base.remove_linenums!(copy(ex)))` is not allowed: a rule is straight-line calls")
end

function parse_call(p::Parser, spelling::Symbol, args::Vector)
    if spelling in (:+, :*) && length(args) > 2
        return parse_call(p, spelling, Any[Expr(:call, spelling, args[1:end-1]...), args[end]])
    elseif spelling === :^ && args[2] === 2
        return parse_call(p, :square, args[1:1])
    elseif any(arg -> Meta.isexpr(arg, (:parameters, :kw)), args)
        refuse(p, "`$spelling` takes its operands, then its statics, by position")
    end
    recursive = spelling === p.spelling && length(args) == length(p.self.slots)
    word = recursive ? p.self : lookup(p.mod, spelling, length(args))
    if word === nothing || length(word.slots) != length(args) || word.name === :concatenate
        startswith(string(spelling), '.') && refuse(p, "words broadcast by themselves; drop the dot")
        refuse(p, "`$spelling` with $(length(args)) argument(s) is not a word or an earlier rule")
    elseif p.form === :elementwise && word.kind !== :elementwise
        refuse(p, "`$spelling` is not elementwise; use @linear or @general")
    elseif word.own && isvariable(p, spelling)
        refuse(p, "`$spelling` names both a rule and a variable")
    end
    nodes = Node[parse_argument(p, word, slot, arg) for (slot, arg) in zip(word.slots, args)]
    if word.kind === :elementwise && !word.own && all(node -> node isa Literal, nodes)
        values = (node.value isa Bool ? node.value : float(node.value) for node in nodes)
        return Literal(Base.invokelatest(scalar, Primitive{word.name}(), values...))
    end
    return Call(word.name, nodes, word.own)
end

function parse_argument(p::Parser, word::Word, slot::Char, arg)
    if slot == 'l'
        return arg in p.operands ? LikeOf(arg) : refuse(p, "expected an operand, found `$arg`")
    end
    node = parse_node(p, arg)
    refuse_cotangent(p, node)
    isoffset = node isa Literal && node.value isa Int && word.name in (:diagonal, :ondiagonal)
    if slot == 's' && !(isstatic(p, node) || isoffset)
        refuse(p, "`$arg` must be a static: a rule cannot name an element or an axis by number")
    end
    return node
end

function isstatic(p::Parser, node::Node)
    node isa Name && return node.name in p.statics
    return any(word -> isword(node, word), (:item, :shape, :dtype, :inverse, :tapaxes))
end

iscotangent(node::Node) = any(w -> w.kind === :cotangent && isword(node, w.name), values(NATIVE))
refuse_cotangent(p::Parser, node::Node) =
    iscotangent(node) && refuse(p, "`$(node.word)` must be the whole result of a pullback")

"Read the name, operands and statics. Returns whether devices implement the value themselves."
function parse_signature!(p::Parser, head)
    Meta.isexpr(head, :call) && head.args[1] isa Symbol || refuse(p, "expected `name(operands; statics)`")
    p.spelling, args = head.args[1], head.args[2:end]
    statics = !isempty(args) && Meta.isexpr(args[1], :parameters) ? popfirst!(args).args : []
    isempty(args) && refuse(p, "a rule needs an operand")
    p.variadic = isbuiltin(p.mod) && length(args) == 1 && Meta.isexpr(args[1], :...)
    isbuiltin(p.mod) || fresh(p, p.spelling)
    foreach(arg -> push!(p.operands, fresh(p, arg)), p.variadic ? args[1].args : args)
    foreach(arg -> push!(p.statics, fresh(p, arg)), statics)
    if p.form === :elementwise && !isempty(statics)
        refuse(p, "an elementwise rule has no statics; make `$(statics[1])` an operand")
    end
    slots = "v"^length(args) * "s"^length(statics)
    kind = p.form === :elementwise ? :elementwise : :composite
    native = isbuiltin(p.mod) ? get(NATIVE, (p.spelling, length(slots)), nothing) : nothing
    p.self = something(native, Word(p.spelling, slots, kind, !isbuiltin(p.mod)))
    return native !== nothing
end

"The formula for `node`, in which a choice between literals takes the element type of `operand`."
function formula(p::Parser, node::Node, operand::Symbol)
    locals = Pair{Symbol,Node}[name => typed(value, operand) for (name, value) in p.locals]
    return Formula(typed(node, operand), locals, [:Δ; :Ω; p.operands; p.statics; :position])
end

callsitself(p::Parser, node::Node) = false
callsitself(p::Parser, node::Call) =
    (node.word, node.own) == (p.self.name, p.self.own) || any(arg -> callsitself(p, arg), node.args)

function parse_value(p::Parser, ex)
    value = formula(p, parse_node(p, ex), p.operands[1])
    if Name(:Δ) in value.reads || Name(:Ω) in value.reads || iscotangent(value.result) ||
       any(node -> callsitself(p, node), [value.result; last.(value.locals)])
        refuse(p, "the value `Ω` is computed from operands and statics, by other words")
    end
    return value
end

function parse_derivatives(p::Parser, ex, mode::Symbol)
    entries = Meta.isexpr(ex, :tuple) ? ex.args : Any[ex]
    if length(entries) != length(p.operands)
        refuse(p, "expected $(length(p.operands)) derivative(s), one per operand, found $(length(entries))")
    end
    return Union{Formula,Nothing}[parse_derivative(p, e, x, mode) for (e, x) in zip(entries, p.operands)]
end

function parse_derivative(p::Parser, ex, operand::Symbol, mode::Symbol)
    ex === :nothing && return nothing
    node = parse_node(p, ex)
    isliteral(node, 0) && return nothing
    mode === :pushforward && refuse_cotangent(p, node)
    result = formula(p, p.form === :elementwise ? scale(node) : node, operand)
    Name(:Δ) in result.reads || refuse(p, "the $mode for `$operand` does not use `Δ`")
    return result
end

function parse_local!(p::Parser, name, ex)
    node = parse_node(p, ex)
    refuse_cotangent(p, node)
    if name === p.spelling || any(rule -> rule.name === name, isbuiltin(p.mod) ? () : registry(p.mod).rules)
        refuse(p, "`$name` names both a rule and a variable")
    end
    push!(p.locals, fresh(p, name) => node)
end

"Parse `name(operands; statics) = body`, or the same with `function`, as a rule of `form` in `mod`."
function parse_rule(form::Symbol, ex, mod::Module, source::LineNumberNode)
    p = Parser(mod, form, source, :_, nothing, Symbol[], Symbol[], false, Pair{Symbol,Node}[])
    if !Meta.isexpr(ex, (:(=), :function), 2)
        refuse(p, "expected `@$form name(operands; statics) = ...`")
    end
    isnative = parse_signature!(p, ex.args[1])
    parts = Dict{Symbol,Any}()
    for line in statements(ex.args[2])
        line isa LineNumberNode && (p.source = line; continue)
        form !== :general && haskey(parts, :pullback) && refuse(p, "the derivatives must come last")
        if Meta.isexpr(line, :(=))
            name, right = line.args
        elseif form === :general
            refuse(p, "a general rule assigns locals, `Ω`, `pullback` and `pushforward`, and nothing else")
        else
            name, right = :pullback, Meta.isexpr(line, :return) ? line.args[1] : line
        end
        haskey(parts, name) && refuse(p, "`$name` is already defined; a formula assigns each name once")
        if name === :Ω
            parts[name] = parse_value(p, right)
        elseif name === :pullback || (name === :pushforward && form === :general)
            parts[name] = parse_derivatives(p, right, name)
        else
            parse_local!(p, name, right)
        end
    end
    p.source = source
    for mode in (form === :general ? (:pullback, :pushforward) : (:pullback,))
        haskey(parts, mode) || refuse(p, "`$(p.spelling)` states no $(form === :general ? "`$mode`" : "derivative")")
    end
    isnative || haskey(parts, :Ω) || refuse(p, "`$(p.spelling)` needs its value: add a line `Ω = ...`")
    return Rule(p.self.name, form, p.operands, p.statics, p.variadic, get(parts, :Ω, nothing),
        parts[:pullback], get(parts, :pushforward, []), source)
end

statements(ex) = Meta.isexpr(ex, :block) ? reduce(vcat, map(statements, ex.args); init = []) : Any[ex]
