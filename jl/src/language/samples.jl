# The inputs on which a rule is checked, in Julia and in Python.

struct Sample
    f::Function
    operands::Vector{Any}
    statics::Vector{Any}
end

"Numbers still to be drawn. Each operand of a sample gets its own, the same on every run."
struct Draw{T}
    size::Dims
    from::Float64
    to::Float64
end

reals(size::Int...; from = -2, to = 2) = Draw{Float64}(size, from, to)
positives(size::Int...) = reals(size...; from = 0.5, to = 2.5)
complexes(size::Int...) = Draw{ComplexF64}(size, -1.5, 1.5)

drawn(x, position::Int) = x
function drawn(draw::Draw{T}, position::Int) where {T}
    # An irrational stride keeps the numbers apart, so that no two of them tie.
    part(k, stride) = round(draw.from + (draw.to - draw.from) * mod(k * stride + 0.29position^2, 1); digits = 3)
    number(k) = T <: Real ? part(k, 0.618034) : complex(part(k, 0.618034), part(k, 0.414214))
    numbers = map(number, 1:prod(draw.size))
    return isempty(draw.size) ? only(numbers) : reshape(numbers, draw.size)
end

function sample(f, operands...; statics...)
    rule = definition(f)
    if collect(keys(statics)) != rule.statics
        throw(ArgumentError("a sample of `$(rule.name)` takes the statics $(Tuple(rule.statics)), in order"))
    end
    return Sample(f, Any[drawn(x, i) for (i, x) in enumerate(operands)], collect(Any, values(statics)))
end

"""
    @samples name(operands...; statics...), ...

Record inputs on which to check a rule, away from its kinks. An operand is an array, a number, or one
of `reals(size...; from, to)`, `positives(size...)` and `complexes(size...)`.
"""
macro samples(ex)
    samples = map(Meta.isexpr(ex, :tuple) ? ex.args : [ex]) do call
        if !(Meta.isexpr(call, :call) && call.args[1] isa Symbol)
            throw(RuleError(__source__, "expected a call, found `$call`"))
        end
        spelling, args = call.args[1], call.args[2:end]
        statics = !isempty(args) && Meta.isexpr(args[1], :parameters) ? [popfirst!(args)] : []
        count = spelling === :concatenate ? 3 : length(args) + sum(s -> length(s.args), statics; init = 0)
        word = lookup(__module__, spelling, count)
        word === nothing && throw(RuleError(__source__, "`$spelling` with $count argument(s) has no rule"))
        return Expr(:call, sample, statics..., word.own ? spelling : Primitive{word.name}(), args...)
    end
    return esc(:(let reals = $reals, positives = $positives, complexes = $complexes
        $push!($(registry(__module__).samples), $(samples...))
        nothing
    end))
end
