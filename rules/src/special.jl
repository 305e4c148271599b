# Special functions of real numbers.

@elementwise function expit(x)
    small = exp(-abs(x))
    Ω = ifelse(x < 0, small, 1) / (1 + small)
    sech2(x / 2) / 4  # Ω * (1 - Ω) would lose every digit for large x
end
@samples expit(reals(2, 3)), expit([0.0, -40.0, 40.0])

@elementwise function logit(x)
    Ω = ifelse(abs(x - 0.5) < 0.2, 2 * atanh(2x - 1), log(x) - log1p(-x))
    1 / (x * (1 - x))
end
@samples logit(reals(2, 3; from = 0.1, to = 0.9))

# Where x is zero and y has no finite logarithm, both partials are 0, so an entropy has a finite gradient.
@elementwise function xlogy(x, y)
    safe = ifelse((x == 0) & ((y <= 0) | isinf(y)), 1, y)
    Ω = x * log(safe)
    (log(safe), x / safe)
end
@samples xlogy(reals(2, 3), positives(1, 3)), xlogy([0.0, 1.5], 2.0)

# NumPy and CuPy take the values of the next five from SciPy's functions. These formulas serve elsewhere.

# The polynomial interpolates (1 + 2z) exp(z^2) erfc(z) at Chebyshev's nodes in t, to 5e-17.
@elementwise function erfc(x)
    z = abs(x)
    t = 1 - 8 / (z + 4)
    p1 = (9.655408225523027e-10t + 1.5712153638342643e-9) * t - 1.2544825403877473e-8
    p2 = ((p1 * t - 1.635738398213717e-8) * t + 1.068344292674979e-7) * t + 7.111912428013234e-8
    p3 = ((p2 * t - 8.218020654813745e-7) * t + 2.9805960553224094e-7) * t + 5.707239573693316e-6
    p4 = ((p3 * t - 1.1225140354449629e-5) * t - 2.4398117942079984e-5) * t + 0.00015062311785162067
    p5 = ((p4 * t - 0.00019925700412184812) * t - 0.0007577737141838885) * t + 0.005031970032548695
    p6 = ((p5 * t - 0.01619773397992426) * t + 0.0371675155318432) * t - 0.06633036582050367
    p7 = ((p6 * t + 0.09373283499865172) * t - 0.10103906603585294) * t + 0.0680970542546862
    p8 = ((p7 * t + 0.015379652102610162) * t - 0.1396211168405625) * t + 1.2329951186255526
    tail = exp(-z^2) * p8 / (1 + 2z)
    Ω = ifelse(x < 0, 2 - tail, ifelse(x == 0, 1, tail))
    -2 / sqrt(π) * exp(-clamp(x, -40, 40)^2)  # the bound keeps 0 * Inf out of the higher derivatives
end
@samples erfc(reals(2, 3))

@elementwise function erf(x)
    z = 2x^2
    rest = 1 + z / 15 * (1 + z / 17 * (1 + z / 19 * (1 + z / 21 * (1 + z / 23 * (1 + z / 25)))))
    series = 1 + z / 3 * (1 + z / 5 * (1 + z / 7 * (1 + z / 9 * (1 + z / 11 * (1 + z / 13 * rest)))))
    near = 2 / sqrt(π) * x * exp(-x^2) * series
    Ω = ifelse(z < 0.5, near, sign(x) * (1 - erfc(abs(x))))
    2 / sqrt(π) * exp(-clamp(x, -40, 40)^2)
end
@samples erf(reals(2, 3)), erf([0.0, 0.3])

# The sum of (x + k)^-order over all k >= 0, for a whole order above 1 and x > 0, by Euler and Maclaurin.
@elementwise function hurwitz(order, x)
    n = round(order)
    w = x + 10
    first = x^-n + (x + 1)^-n + (x + 2)^-n + (x + 3)^-n
    second = (x + 4)^-n + (x + 5)^-n + (x + 6)^-n
    third = (x + 7)^-n + (x + 8)^-n + (x + 9)^-n
    r = 1 / w^2
    b6 = 691 / 1307674368000 - (n + 11) * (n + 12) * r / 74724249600
    b5 = 1 / 47900160 - (n + 9) * (n + 10) * r * b6
    b3 = 1 / 30240 - (n + 5) * (n + 6) * r * (1 / 1209600 - (n + 7) * (n + 8) * r * b5)
    b1 = 1 / 12 - (n + 1) * (n + 2) * r * (1 / 720 - (n + 3) * (n + 4) * r * b3)
    Ω = first + second + third + w^(1 - n) * (1 / (n - 1) + 0.5 / w + n * r * b1)
    (0, -n * hurwitz(n + 1, x))
end
@samples hurwitz(2.0, positives(2, 3)), hurwitz([3.0, 4.0], positives(2))

# The next two reflect a negative x. This one moves up by ten, to where Stirling's series is exact to rounding.
@elementwise function digamma(x)
    z = ifelse(x < 0, 1 - x, x)
    w = z + 10
    first = 1 / z + 1 / (z + 1) + 1 / (z + 2) + 1 / (z + 3) + 1 / (z + 4)
    second = 1 / (z + 5) + 1 / (z + 6) + 1 / (z + 7) + 1 / (z + 8) + 1 / (z + 9)
    r = 1 / w^2
    rest = 1 / 240 - r * (1 / 132 - r * (691 / 32760 - r / 12))
    series = r * (1 / 12 - r * (1 / 120 - r * (1 / 252 - r * rest)))
    positive = log(w) - 0.5 / w - series - second - first
    angle = π * ifelse(x < 0, x - round(x), 0.5)
    Ω = ifelse(x < 0, ifelse(angle == 0, NaN, positive - π / tan(angle)), positive)
    slope = hurwitz(2, z)
    ifelse(x < 0, (π / sin(angle))^2 - slope, slope)
end
@samples digamma(positives(2, 3)), digamma([-0.4, -2.7, 30.0])

# Below ten this one moves to 2 + u, so that its zeros at 1 and 2 are no differences of large numbers.
# The polynomial interpolates gammaln(2 + u) / u at Chebyshev's nodes.
@elementwise function gammaln(x)
    z = ifelse(x < 0, 1 - x, x)
    low = min(z, 10)
    n = round(low)
    u = low - n
    p1 = ((2.7475390051909663e-7u - 5.811277768921246e-7) * u + 9.242852225162277e-7) * u - 1.9743106888421067e-6
    p2 = ((p1 * u + 4.3828545383846665e-6) * u - 9.45628851510172e-6) * u + 2.050601970174762e-5
    p3 = ((p2 * u - 4.4923727564247656e-5) * u + 9.945761692157133e-5) * u - 0.00022315497746292723
    p4 = ((p3 * u + 0.0005096695196526673) * u - 0.0011927539009983087) * u + 0.002890510330865901
    p5 = ((p4 * u - 0.007385551028935545) * u + 0.02058080842778338) * u - 0.06735230105319563
    p6 = (p5 * u + 0.3224670334241132) * u + 0.42278433509846713
    first = ifelse(n > 2, u + 2, 1) * ifelse(n > 3, u + 3, 1) * ifelse(n > 4, u + 4, 1) * ifelse(n > 5, u + 5, 1)
    second = ifelse(n > 6, u + 6, 1) * ifelse(n > 7, u + 7, 1) * ifelse(n > 8, u + 8, 1) * ifelse(n > 9, u + 9, 1)
    moved = ifelse(n < 2, -log(ifelse(n < 1, low * (low + 1), low)), log(first * second))
    r = 1 / z^2
    rest = 1 / 1680 - r * (1 / 1188 - r * (691 / 360360 - r / 156))
    series = (1 / 12 - r * (1 / 360 - r * (1 / 1260 - r * rest))) / z
    stirling = (z - 0.5) * (log(z) - 1) + (log(2π) - 1) / 2 + series
    positive = ifelse(z < 10, u * p6 + moved, stirling)
    reflected = log(π) - log(abs(sin(π * (x - round(x))))) - positive
    Ω = ifelse(isinf(x), Inf, ifelse(x < 0, reflected, positive))
    digamma(x)
end
@samples gammaln(positives(2, 3)), gammaln([-0.4, -2.7, 30.0])
