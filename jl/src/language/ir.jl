# The one representation of a rule. Julia methods and Python functions are both emitted from it.

abstract type Node end

"An operand, a static, a local, `Δ`, `Ω` or `position`."
struct Name <: Node
    name::Symbol
end

"An operand's shape, element type and device, without its data."
struct LikeOf <: Node
    name::Symbol
end

"A number that takes the element type of the operands."
struct Literal <: Node
    value::Number
end

"A word of the vocabulary, by its Python name, or (`own`) another rule of the same module."
struct Call <: Node
    word::Symbol
    args::Vector{Node}
    own::Bool
end
call(word::Symbol, args::Node...) = Call(word, Node[args...], false)

"Straight-line code: `locals` in order, then `result`. `reads` lists all that it takes from outside."
struct Formula
    reads::Vector{Union{Name,LikeOf}}
    locals::Vector{Pair{Symbol,Node}}
    result::Node
end

"""
A parsed rule. `pullbacks` and `pushforwards` have one formula per operand, or `nothing` for a zero
derivative. An elementwise rule's pullbacks are "Δ times the partial" and serve both modes.
"""
struct Rule
    name::Symbol
    form::Symbol
    operands::Vector{Symbol}
    statics::Vector{Symbol}
    variadic::Bool
    value::Union{Formula,Nothing}
    pullbacks::Vector{Union{Formula,Nothing}}
    pushforwards::Vector{Union{Formula,Nothing}}
    source::LineNumberNode
end

"A rule that the grammar refuses."
struct RuleError <: Exception
    source::LineNumberNode
    message::String
end
Base.showerror(io::IO, e::RuleError) = print(io, e.source.file, ":", e.source.line, ": ", e.message)

leaves(node::Call) = reduce(vcat, map(leaves, node.args); init = Node[])
leaves(node::Node) = Node[node]

"Keep the locals that `result` needs, and find what it reads among `inputs`, in their order."
function Formula(result::Node, locals::Vector{Pair{Symbol,Node}}, inputs::Vector{Symbol})
    needed = Set(leaves(result))
    kept = Pair{Symbol,Node}[]
    for (name, node) in Iterators.reverse(locals)
        Name(name) in needed || continue
        pushfirst!(kept, name => node)
        union!(needed, leaves(node))
    end
    reads = [leaf for name in inputs for leaf in (Name(name), LikeOf(name)) if leaf in needed]
    return Formula(reads, kept, result)
end

isword(node::Node, word::Symbol) = node isa Call && !node.own && node.word === word
isliteral(node::Node, value) = node isa Literal && node.value == value

"Whether this is `ifelse(iscomplex(x), a, b)`. A type decides it, so only one side is computed."
isbytype(node::Node) = isword(node, :where) && isword(node.args[1], :iscomplex)

"`Δ` times `partial`, with `Δ` pushed inwards so that no operation is wasted and no `0 * Inf` arises."
function scale(partial::Node)
    Δ = Name(:Δ)
    isliteral(partial, 0) && return partial
    isliteral(partial, 1) && return Δ
    isliteral(partial, -1) && return call(:negative, Δ)
    isword(partial, :negative) && return call(:negative, scale(partial.args[1]))
    if isword(partial, :multiply) || isword(partial, :divide)
        return call(partial.word, scale(partial.args[1]), partial.args[2])
    elseif isword(partial, :where)
        return call(:where, partial.args[1], scale(partial.args[2]), scale(partial.args[3]))
    end
    return call(:multiply, Δ, partial)
end

"A choice between two literals has no element type of its own, so give it that of `operand`."
typed(node::Node, operand::Symbol) = node
function typed(node::Call, operand::Symbol)
    args = Node[typed(arg, operand) for arg in node.args]
    if isword(node, :where) && args[2] isa Literal && args[3] isa Literal
        args[2] = call(:full, args[2], LikeOf(operand))
    end
    return Call(node.word, args, node.own)
end
