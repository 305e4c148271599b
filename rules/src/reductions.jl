# `axes` is `nothing`, which reduces to a scalar, or a sorted tuple of axes that stay, with length 1.

@linear sum(x; axes) = fill(Δ, x)
@samples sum(reals(2, 3); axes = nothing), sum(complexes(2, 3, 2); axes = (1, 3))

@linear mean(x; axes) = fill(Δ / count(x, axes), x)
@samples mean(reals(2, 3); axes = nothing), mean(complexes(2, 3); axes = (2,))

@linear cumsum(x; axis) = reverse(cumsum(reverse(Δ, axis), axis), axis)
@samples cumsum(reals(2, 3); axis = 2), cumsum(complexes(4); axis = 1)

# Ties share evenly. A NaN wins, so that its derivative is not silently zero.
for extreme in (:maximum, :minimum)
    @eval @general function $extreme(x; axes)
        won = (x == Ω) | isnan(x)
        ties = sum(cast(won, eltype(x)), axes)
        pullback = ifelse(won, Δ / ties, 0)
        pushforward = sum(ifelse(won, Δ, 0), axes) / ties
    end
end
@samples maximum(reals(2, 3); axes = nothing), maximum(reals(2, 3); axes = (2,))
@samples minimum(reals(2, 3); axes = nothing), minimum(reals(2, 3); axes = (1,))

# `others` is the product of the other factors, with no division by zero. Where exactly one of them is
# zero, it is written as the sum of the other zeros, which keeps the second derivative. Nor is it
# divided by a factor far smaller than all the rest, since its second derivative would cancel to noise.
@general function prod(x; axes)
    iszero = cast(x == 0, eltype(x))
    nonzero = ifelse(x == 0, 1, x)
    zero = ifelse(x == 0, x, 0)
    zerocount = sum(iszero, axes) - iszero
    zerosum = sum(zero, axes) - zero
    zeroproduct = ifelse(zerocount == 0, 1, ifelse(zerocount == 1, zerosum, 0))
    smallness = 1 / abs(nonzero)
    least = 2smallness > sum(smallness, axes)
    rest = prod(ifelse(least, 1, nonzero), axes)
    others = ifelse(least, rest, prod(nonzero, axes) / nonzero) * zeroproduct
    pullback = Δ * conj(others)
    pushforward = sum(Δ * others, axes)
end
@samples prod(reals(2, 3); axes = nothing), prod(complexes(2, 3); axes = (2,))
@samples prod([0.0 2.0 3.0; 0.0 1.5 0.0; 0.0 0.0 0.0]; axes = (2,))
