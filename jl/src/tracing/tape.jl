# The tape: what one call of `gradient` has recorded, as a chain of nodes.
#
# Calls may nest. A value that depends on the arguments of several has a node on the tape of each, and the step
# of an inner node reads values that are traced on the outer tapes. So those record the inner backward pass.

const LEVELS = Threads.Atomic{Int}(0)

mutable struct Tape
    const level::Int  # greater for a call that started later
    @atomic last::Any
    open::Bool
    nested::Bool      # whether a node has an outer one
    inputs::Int       # the slots up to this one are the arguments'
    densified::Bool   # whether a diagonal or triangular argument came in as a dense matrix
    made::Union{Vector{WeakRef},Nothing}  # its large arrays
    constants::Union{IdDict{Any,Any},Nothing}  # its copies of large constants
    demands::Union{Vector{Any},Nothing}  # tests that must hold when the function returns
    squares::Union{IdDict{Any,Any},Nothing}  # of its lengths that are zero
end
Tape() = Tape(Threads.atomic_add!(LEVELS, 1), nothing, true, false, 0, false, nothing, nothing, nothing, nothing)

demand!(test, tape::Tape) = tape.demands = push!(something(tape.demands, []), test)

"`step(cotangents, Δ)` passes the node's cotangent on to what it was made from. An input has no step."
mutable struct TapeNode
    const tape::Tape
    const outer::Union{TapeNode,Nothing}
    const step::Any
    previous::Union{TapeNode,Nothing}
    slot::Int
end
Base.deepcopy_internal(node::TapeNode, ::IdDict) = node  # a copy of a traced value stays on its tape

lastnode(tape::Tape) = (@atomic :monotonic tape.last)::Union{TapeNode,Nothing}

@noinline refuse_outlived() =
    throw(ArgumentError("a traced value outlived its `gradient` call; return it from the function instead"))

function node!(tape::Tape, outer::Union{TapeNode,Nothing}, @nospecialize(step))
    tape.open || refuse_outlived()
    outer === nothing || (tape.nested = true)
    node = TapeNode(tape, outer, step, nothing, 0)
    while true  # other threads may be recording too
        last = node.previous = lastnode(tape)
        node.slot = last === nothing ? 1 : last.slot + 1
        (@atomicreplace tape.last last => node).success && return node
    end
end

"A plain value, and its node on the innermost tape that it depends on."
struct Variable{V}
    value::V
    node::Union{TapeNode,Nothing}
end

valueof(x) = x
valueof(x::Variable) = x.value
nodeof(x) = nothing
nodeof(x::Variable) = x.node

ison(x, tape::Tape) = (node = nodeof(x); node !== nothing && node.tape === tape)

"`x` as the calls outside that of `tape` know it."
peeled(x, tape::Tape) = ison(x, tape) ? Variable(x.value, x.node.outer) : x

"`x` without the nodes of calls that have returned."
@inline live(x) = x
@inline live(x::Variable) = x.node === nothing || x.node.tape.open ? x : Variable(x.value, opennode(x.node))
opennode(node::TapeNode) = node.tape.open ? node : node.outer === nothing ? refuse_outlived() : opennode(node.outer)

"How many derivatives may be taken of what has this node."
order(node::Union{TapeNode,Nothing}) = node === nothing ? 0 : 1 + order(node.outer)

@inline inner(a, b) = a === nothing || (b !== nothing && b.tape.level > a.tape.level) ? b : a
@inline innermost(inputs) = mapfoldl(nodeof, inner, inputs; init = nothing)

"Where a step sends a cotangent. Slot 0 is for a value that the tape takes as constant."
struct Target{L<:Like}
    slot::Int
    like::L
end
target(x, tape::Tape) = nothing
target(x::Variable, tape::Tape) = Target(ison(x, tape) ? x.node.slot : 0, Like(x.value))

"""
The variable for `value`, which was made from `inputs`: variables and constants. For each tape that they are on,
`stepfor(Ω, operands, targets)` gives the step, from the values as the calls outside that tape's know them.
"""
@inline function record(stepfor::F, value, given) where {F}
    inputs = map(live, given)
    node = innermost(inputs)
    node === nothing && return Variable(value, nothing)
    tape = node.tape
    if all(x -> nodeof(x) === nothing || (x.node.tape === tape && x.node.outer === nothing), inputs)
        step = stepfor(value, map(valueof, inputs), map(x -> target(x, tape), inputs))
        return Variable(value, node!(tape, nothing, step))
    end
    return Variable(value, dynamic(nestednode, stepfor, value, inputs)::TapeNode)
end

function nestednode(stepfor::F, value, inputs) where {F}
    node = innermost(inputs)
    node === nothing && return nothing
    below = map(x -> peeled(x, node.tape), inputs)
    outer = nestednode(stepfor, value, below)
    targets = map(x -> target(x, node.tape), inputs)
    return node!(node.tape, outer, dynamic(stepfor, lowered(Variable(value, outer)), map(lowered, below), targets))
end
