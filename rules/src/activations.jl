@elementwise function relu(x)
    Ω = max(x, 0)
    ifelse(Ω == 0, 0, 1)
end
@samples relu(reals(2, 3))

@elementwise function leaky_relu(x, slope)
    Ω = ifelse(x > 0, x, slope * x)
    (ifelse(x > 0, 1, slope), ifelse(x > 0, 0, x))
end
@samples leaky_relu(reals(2, 3), 0.1), leaky_relu(reals(2, 3), positives(1, 3))

@elementwise function elu(x, alpha)
    below = ifelse(x > 0, 0, x)  # the side that is not taken must not overflow
    Ω = ifelse(x > 0, x, alpha * expm1(below))
    (ifelse(x > 0, 1, alpha * exp(below)), expm1(below))
end
@samples elu(reals(2, 3), 1.5)

# In these three, a slice that is all -Inf has no weight anywhere, rather than NaN.
@general function softmax(x; axes)
    top = maximum(x, axes)
    weights = exp(x - ifelse(isfinite(top), top, 0))
    total = sum(weights, axes)
    Ω = weights / ifelse(total == 0, 1, total)
    change = Ω * (Δ - sum(Δ * Ω, axes))
    pullback = change
    pushforward = change
end
@samples softmax(reals(2, 3); axes = (2,)), softmax(reals(2, 3); axes = nothing)

@general function log_softmax(x; axes)
    top = maximum(x, axes)
    shifted = x - ifelse(isfinite(top), top, 0)
    total = sum(exp(shifted), axes)
    Ω = shifted - log(ifelse(total == 0, 1, total))
    pullback = Δ - exp(Ω) * sum(Δ, axes)
    pushforward = Δ - sum(exp(Ω) * Δ, axes)
end
@samples log_softmax(reals(2, 3); axes = (2,)), log_softmax(reals(2, 3); axes = nothing)

@general function logsumexp(x; axes)
    top = maximum(x, axes)
    shift = ifelse(isfinite(top), top, 0)
    weights = exp(x - shift)  # not exp(x - Ω): for large x, Ω has rounded the logarithm away
    total = sum(weights, axes)
    Ω = log(total) + shift
    divisor = ifelse(total == 0, 1, total)
    pullback = weights * (Δ / divisor)
    pushforward = sum(weights * Δ, axes) / divisor
end
@samples logsumexp(reals(2, 3); axes = (2,)), logsumexp(reals(2, 3); axes = nothing)
