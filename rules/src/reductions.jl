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
        pullback = masked(Δ / ties, won)
        pushforward = sum(ifelse(won, Δ, 0), axes) / ties
    end
end
@samples maximum(reals(2, 3); axes = nothing), maximum(reals(2, 3); axes = (2,))
@samples minimum(reals(2, 3); axes = nothing), minimum(reals(2, 3); axes = (1,))

# x over its length, and 0 at 0. It is scaled first, so that the squares neither overflow nor vanish.
# A change along x does not turn it. Taking away the change of a major element keeps its small derivative.
@general function direction(x; axes)
    top = maximum(abs(x), axes)
    scaled = x / ifelse(top == 0, 1, top)
    Ω = scaled / ifelse(top == 0, 1, sqrt(sum(abs2(scaled), axes)))
    size = sum(real(conj(Ω) * x), axes)
    radius = ifelse(size == 0, Inf, size)
    major = abs(Ω) > 0.9
    ratio = ifelse(major, Δ / ifelse(major, Ω, 1), 0)
    minor = ifelse(major, 0, Δ - Ω * sum(real(ratio), axes))
    relative = ifelse(iscomplex(x), minor + imag(ratio) * Ω * im, minor)
    turn = (relative - Ω * sum(real(conj(Ω) * minor), axes)) / radius
    pullback = turn
    pushforward = turn
end
@samples direction(reals(2, 3); axes = (2,)), direction(complexes(3); axes = nothing)

# The value is NumPy's, which overflows with the squares. The derivative does not.
@general function norm(x; axes)
    Ω = sqrt(sum(abs2(x), axes))
    pullback = Δ * direction(x, axes)
    pushforward = sum(real(conj(direction(x, axes)) * Δ), axes)
end
@samples norm(reals(2, 3); axes = (2,)), norm(complexes(2, 3); axes = nothing)
