@elementwise function relu(x)
    Ω = max(x, 0)
    ifelse(Ω != 0, 1, 0)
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

# In the next three, +Inf takes all the weight, and a slice that is all -Inf has none anywhere.
const WEIGHTS = quote
    top = maximum(x, axes)
    shifted = ifelse(x == Inf, 0, x - ifelse(top == -Inf, 0, top))
    weights = exp(shifted)
    total = sum(weights, axes)
    logtotal = ifelse(total < 2, log1p(sum(ifelse(shifted == 0, 0, weights), axes)), log(total))
end

# A weight near 1 has lost what the others add up to. So the derivatives set that major element apart, which
# they may because adding one number to a whole slice changes nothing.
@eval @general function softmax(x; axes)
    $WEIGHTS
    Ω = weights * (1 / ifelse(total == 0, 1, total))
    major = Ω > 0.75
    relative = ifelse(major, 0, Δ - sum(ifelse(major, Δ, 0), axes))
    change = Ω * (relative - sum(relative * Ω, axes))
    pullback = change
    pushforward = change
end
@samples softmax(reals(2, 3); axes = (2,)), softmax(reals(2, 3); axes = nothing)

@eval @general function log_softmax(x; axes)
    $WEIGHTS
    Ω = shifted - logtotal
    shares = exp(Ω)
    major = shares > 0.75
    complement = sum(ifelse(major, 0, shares), axes)
    rest = sum(ifelse(major, 0, Δ), axes)
    pullback = ifelse(major, Δ * complement - shares * rest, Δ - shares * sum(Δ, axes))
    relative = ifelse(major, 0, Δ - sum(ifelse(major, Δ, 0), axes))
    pushforward = relative - sum(shares * relative, axes)
end
@samples log_softmax(reals(2, 3); axes = (2,)), log_softmax(reals(2, 3); axes = nothing)

# The slope is not exp(x - Ω): for large x, Ω has rounded the logarithm away.
@eval @general function logsumexp(x; axes)
    $WEIGHTS
    Ω = top + logtotal
    pullback = softmax(x, axes) * Δ
    pushforward = sum(softmax(x, axes) * Δ, axes)
end
@samples logsumexp(reals(2, 3); axes = (2,)), logsumexp(reals(2, 3); axes = nothing)
