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

# Ties share evenly. Without `include_self`, x keeps only the places that no update ties or wins.
for extreme in (:maxindex, :minindex)
    @eval @general function $extreme(x, v; index, include_self)
        won = (v == Ω[index]) | isnan(v)
        winners = addindex(full(0, x), cast(won, eltype(x)), index)
        kept = ((x == Ω) | isnan(x)) & ((winners == 0) | include_self)
        ties = winners + cast(kept, eltype(x))
        pullback = (masked(Δ / ties, kept), masked((Δ / ties)[index], won))
        pushforward = (ifelse(kept, Δ / ties, 0), addindex(full(0, x), ifelse(won, Δ, 0), index) / ties)
    end
end
@samples maxindex(reals(3, 2), reals(4, 2); index = ([3, 1, 3, 3], :), include_self = true)
@samples maxindex(reals(3), reals(4); index = ([3, 1, 3, 3],), include_self = false)
@samples minindex(reals(3, 2), reals(4, 2); index = ([3, 1, 3, 3], :), include_self = true)
@samples minindex(reals(3), reals(4); index = ([3, 1, 3, 3],), include_self = false)
