# A write changes the plain array in place, unless that is shared, and its step does the same to the cotangent.

"Broadcast `v` to `x[index...]`."
function write!(x::TracedArray, v, index::Tuple)
    if index isa Tuple{Vararg{Int}} && v isa TracedReal && isdirect(x)
        overwrite!(old -> overwritten(op.setindex, old::directtype(x), x.shared, variable(v), index), x)
        return x
    end
    overwrite!(op.setindex, root(x), isconjugated(x) ? dynamic(conj, v) : v, located(x, index))
    return x
end

"Broadcast `v` to all of `x`."
function write!(x::TracedArray, v)
    if x.window isa Selection
        dynamic(write!, x.window.parent, v, x.window.index)
    elseif x.window === nothing && v isa typeof(x) && size(v) == size(x) && isonhost(v) == isonhost(x)
        x.variable, x.shared = variable(v), true
        x.version += 1
    elseif ndims(x) == 0
        write!(x, v isa Number ? v : reshape(v, 1), (1:1,))
    else
        write!(x, v, ntuple(_ -> Colon(), ndims(x)))
    end
    return x
end

store!(y::TracedArray, v, index::Tuple) = write!(y, v, index)
function update!(::typeof(+), y::TracedArray, v, index::Tuple)
    overwrite!(op.addindex, root(y), v, located(y, index))
    return y
end

written(v) = eltype(v) <: DualNumber ? refuse_hidden() : variable(v)

const WRITING = ReentrantLock()  # threads may fill different parts of one array

"Apply the update `word` to `x` in place."
Base.@nospecializeinfer function overwrite!(word::Operation, @nospecialize(x), @nospecialize(v), @nospecialize(index))
    input = dynamic(written, v)
    return overwrite!(old -> dynamic(overwritten, word, old, x.shared, input, index), x)
end

@inline function overwrite!(change::F, x::TracedArray) where {F}
    @lock WRITING begin
        x.variable = change(x.variable)
        x.shared = false
        x.version += 1
    end
end

function overwritten(word::Operation, old::Variable, shared::Bool, v, given::Tuple)
    if shared
        own = Variable(dynamic(evaluate, op.copy, old.value), old.node)
        return dynamic(overwritten, word, own, false, v, given)
    end
    data, index = old.value, snapshot(given)
    word === op.setindex ? store!(data, valueof(v), index) : update!(+, data, valueof(v), index)
    return record(data, (old, v)) do Ω, operands, targets
        WriteStep(pullbacks(word, Ω, operands, (index,)), targets)
    end
end

"The rule of an update, which hands the buffer of its cotangent on to the array as it was before."
struct WriteStep{D,T}
    derivatives::D
    targets::T
end

function (step::WriteStep)(cotangents::Cotangents, Δ)
    own = cotangents.traced ? dynamic(lifted, Δ) : dynamic(buffer, first(step.targets).like, Δ)
    return dynamic(step, cotangents, Owned(own))
end

function (step::WriteStep)(cotangents::Cotangents, Δ::Owned)
    (of_old, of_new), (old, new) = step.derivatives, step.targets
    new === nothing || new.slot == 0 || accumulate!(cotangents, new, pulled(nothing, of_new, unowned(Δ)))
    old.slot == 0 && return
    rest = pulled(nothing, of_old, Δ)
    return accumulate!(cotangents, old, old.slot <= cotangents.inputs ? unowned(rest) : rest)  # it has discarded zeros
end
