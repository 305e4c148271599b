# SpecialFunctions on numbers that carry a derivative: its own values and errors, with our rules.
module DeviceRulesCoreSpecialFunctionsExt

using DeviceRulesCore: Carrier, Seed, byrule, either, exactly, op, order, partials, primal
import SpecialFunctions as SF

gamma(x) = last(SF.logabsgamma(primal(x))) * exp(op.gammaln(x))
logbeta(a, b) = op.gammaln(a) + op.gammaln(b) - op.gammaln(a + b)
beta(a, b) = last(SF.logabsbeta(primal(a), primal(b))) * exp(logbeta(a, b))

"The rule is for a positive `x`, so the terms before that are added one by one."
function hurwitz(n, x)
    steps = max(ceil(Int, -primal(x)) + 1, 0)
    return foldl((y, k) -> y + inv(x + k)^n, 0:steps-1; init = op.hurwitz(n, x + steps))
end

polygamma(m, x) = m == 0 ? op.digamma(x) : (-1)^(m + 1) * SF.gamma(oftype(primal(x), m + 1)) * hurwitz(m + 1, x)

# In the tail it is Laplace's continued fraction, since the factors would overflow and vanish.
function erfcx(x)
    x < 3 && return exp(x^2) * op.erfc(x)
    return inv(sqrt(oftype(primal(x), π)) * foldr((k, y) -> x + k / (2y), 1:60; init = x))
end
logerfc(x) = x < 3 ? log(op.erfc(x)) : log(erfcx(x)) - x^2

"The `y` with `f(y) == x`, from its plain value. Each step along the chord makes one more derivative right."
function inverted(f, y, x)
    slope = only(partials(f(Seed{1,1}()(y))))
    return foldl(1:order(x); init = oftype(x, y)) do y, _
        miss = f(y) - x
        y - (miss - primal(miss)) / slope
    end
end

for (name, formula) in (:erf => op.erf, :erfc => op.erfc, :erfcx => erfcx, :logerfc => logerfc, :gamma => gamma,
    :loggamma => op.gammaln, :digamma => op.digamma, :trigamma => x -> hurwitz(2, x))
    @eval SF.$name(x::Carrier) = exactly(SF.$name(primal(x)), $formula(x))
end
for (name, f) in (:erfinv => op.erf, :erfcinv => op.erfc, :invdigamma => op.digamma)
    @eval SF.$name(x::Carrier) = inverted($f, SF.$name(primal(x)), x)
end
SF.logabsgamma(x::Carrier) = ((y, sign) = SF.logabsgamma(primal(x)); (exactly(y, op.gammaln(x)), sign))
SF.polygamma(m::Integer, x::Carrier) = exactly(SF.polygamma(m, primal(x)), polygamma(m, x))

for (A, B) in either(Carrier, Real)
    @eval SF.beta(a::$A, b::$B) = exactly(SF.beta(primal(a), primal(b)), beta(promote(a, b)...))
    @eval SF.logbeta(a::$A, b::$B) = exactly(SF.logbeta(primal(a), primal(b)), logbeta(promote(a, b)...))
end

# For these there is no rule of ours. SpecialFunctions has its own, once ChainRulesCore is loaded.
for name in (:airyai, :airyaiprime, :airybi, :airybiprime, :besselj0, :besselj1, :bessely0, :bessely1, :dawson, :erfi,
    :expint, :sinint, :cosint)
    @eval SF.$name(x::Carrier) = byrule(SF.$name, x)
end
for name in (:besselj, :bessely, :besseli, :besselk)
    @eval SF.$name(ν::Real, x::Carrier) = byrule(SF.$name, ν, x)
end

end
