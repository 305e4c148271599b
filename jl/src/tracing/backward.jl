# The backward pass: it walks the tape, and adds each slot's cotangents up.

"The cotangent of each slot so far. One that is not `owned` may be shared, and is never written."
struct Cotangents
    tape::Tape
    values::Vector{Any}
    owned::BitVector
end
Cotangents(tape::Tape) = Cotangents(tape, Any[ZeroTangent() for _ in tape.records], falses(length(tape.records)))

function accumulate!(cotangents::Cotangents, slot::Int, @nospecialize(Δ))
    like, total = cotangents.tape.records[slot].like, cotangents.values[slot]
    isarray = like.prototype !== nothing  # quicker to ask than `isa LikeNumber`
    if Δ isa InplaceableThunk && isarray
        total = Δ.add!(ownedcotangent(cotangents, slot))
    else
        Δ = unthunk(Δ)
        Δ isa AbstractZero && return
        Δ = fit(like, Δ)
        total isa AbstractZero && return (cotangents.values[slot] = Δ; nothing)
        both = Broadcasted(+, (total, Δ))
        total = cotangents.owned[slot] ? (total .= both) : filled(like, both, tangenttype(like))
    end
    cotangents.values[slot], cotangents.owned[slot] = total, isarray
    return
end

"The cotangent of `slot` as a dense value that shares memory with nothing."
function ownedcotangent(cotangents::Cotangents, slot::Int)
    like, total = cotangents.tape.records[slot].like, cotangents.values[slot]
    cotangents.owned[slot] && return total
    return total isa AbstractZero ? zerotangent(like) : filled(like, total, tangenttype(like))
end

function backpropagate!(cotangents::Cotangents)
    for slot in reverse(eachindex(cotangents.values))
        (; inputs, pullback), Δ = cotangents.tape.records[slot], cotangents.values[slot]
        (pullback === nothing || Δ isa AbstractZero) && continue
        cotangents.values[slot] = nothing
        results = pullback(Δ)
        for (position, input) in enumerate(inputs)
            input == 0 || accumulate!(cotangents, input, results[position+1])
        end
    end
    return cotangents
end
