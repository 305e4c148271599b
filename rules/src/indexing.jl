# An update returns a new array, and `v` broadcasts to the selection.

@linear getindex(x; index) = onindex(Δ, index, x)
@samples getindex(reals(3, 4); index = (2:3, 4:-2:1)), getindex(complexes(2, 3); index = (2, :))
@samples getindex(reals(3, 2); index = ([3, 1, 3, 3], :)), getindex(reals(3); index = (2,))

# Among repeated indices the last write wins, and it alone gets a derivative.
@linear setindex(x, v; index) = (cleared(Δ, index), masked(Δ[index], lastwrites(index, x)))
@samples setindex(reals(3, 4), reals(1, 2); index = (2:3, 1:2:3))
@samples setindex(reals(3, 2), reals(4, 2); index = ([3, 1, 3, 3], :))

@linear addindex(x, v; index) = (Δ, Δ[index])
@samples addindex(complexes(3, 4), complexes(); index = (2:3, :))
@samples addindex(reals(3, 2), reals(4, 1); index = ([3, 1, 3, 3], :))

# `others` is the product of the other factors, found as in `prod`.
@general function mulindex(x, v; index)
    iszero = cast(v == 0, eltype(x))
    nonzero = ifelse(v == 0, 1, v)
    zero = ifelse(v == 0, v, 0)
    zerocount = addindex(full(0, x), iszero, index)[index] - iszero
    zerosum = addindex(full(0, x), zero, index)[index] - zero
    zeroproduct = ifelse(zerocount == 0, 1, ifelse(zerocount == 1, zerosum, 0))
    smallness = 1 / abs(nonzero)
    total = addindex(full(0, x), cast(smallness, eltype(x)), index)
    least = 2smallness > real(total[index])
    rest = mulindex(x, ifelse(least, 1, nonzero), index)[index]
    others = ifelse(least, rest, mulindex(x, nonzero, index)[index] / nonzero) * zeroproduct
    pullback = (mulindex(Δ, conj(v), index), Δ[index] * conj(others))
    pushforward = (mulindex(Δ, v, index), addindex(full(0, x), Δ * others, index))
end
@samples mulindex(reals(3, 2), reals(4, 2); index = ([3, 1, 3, 3], :))
@samples mulindex(complexes(3), complexes(4); index = ([3, 1, 3, 3],))
@samples mulindex([2.0, 0.0, 1.5], [0.0, 3.0, 0.0, 0.0, 2.0, 0.5]; index = ([1, 1, 3, 3, 3, 2],))

# Ties share evenly. Without `include_self`, x keeps only the places that no update ties or wins.
for extreme in (:maxindex, :minindex)
    @eval @general function $extreme(x, v; index, include_self)
        won = (v == Ω[index]) | isnan(v)
        winners = addindex(full(0, x), cast(won, eltype(x)), index)
        kept = ((x == Ω) | isnan(x)) & ((winners == 0) | include_self)
        ties = winners + cast(kept, eltype(x))
        pullback = (ifelse(kept, Δ / ties, 0), ifelse(won, (Δ / ties)[index], 0))
        pushforward = (ifelse(kept, Δ / ties, 0), addindex(full(0, x), ifelse(won, Δ, 0), index) / ties)
    end
end
@samples maxindex(reals(3, 2), reals(4, 2); index = ([3, 1, 3, 3], :), include_self = true)
@samples maxindex(reals(3), reals(4); index = ([3, 1, 3, 3],), include_self = false)
@samples minindex(reals(3, 2), reals(4, 2); index = ([3, 1, 3, 3], :), include_self = true)
@samples minindex(reals(3), reals(4); index = ([3, 1, 3, 3],), include_self = false)
