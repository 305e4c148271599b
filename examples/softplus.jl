# A rule file. In Python:
#
#     rules = dr.julia.include("examples/softplus.jl")
#     dr.grad(lambda x: xp.sum(rules.softplus(x)))(x)
#
# Each rule states its value, Ω, and ends with its derivative.

using DeviceRules

@elementwise function logistic(x)
    small = exp(ifelse(x > 0, -x, x))  # never overflows
    Ω = ifelse(x > 0, 1, small) / (1 + small)
    Ω * logistic(-x)
end

@elementwise function softplus(x)
    Ω = logaddexp(x, 0)
    logistic(x)
end
