@elementwise x + y = (1, 1)
@samples reals(2, 3) + reals(1, 3), reals() + complexes(2, 3)

@elementwise x - y = (1, -1)
@samples reals(2, 1) - reals(2, 3), complexes(2, 3) - complexes()

@elementwise x * y = (y, x)
@samples reals(2, 1) * reals(1, 3), complexes(2, 3) * complexes(2, 3), reals(2, 3) * complexes()

@elementwise x / y = (1 / y, -Ω / y)
@samples reals(2, 3) / positives(2, 1), complexes(2, 3) / complexes(1, 3)

@elementwise -x = -1
@samples -reals(2, 3), -complexes(3)

# Neither partial is NaN at x = 0, where x^0 is constant in x and x^y is constant in y.
@elementwise x^y = begin
    base = ifelse((x == 0) & (y == 0), 1, x)
    (y * base^(y - 1), ifelse(x == 0, 0, Ω * log(x + (x == 0))))
end
@samples positives(2, 3)^reals(1, 3), positives(3)^0.0, complexes(2, 3)^complexes(2, 1)

@elementwise square(x) = 2x
@samples square(reals(2, 3)), square(complexes(3))

@elementwise sqrt(x) = 1 / 2Ω
@samples sqrt(positives(2, 3)), sqrt(complexes(3))

# The square root of a sum of squares: its derivative at 0 is 0.
@elementwise function root(x)
    Ω = sqrt(x)
    1 / ifelse(Ω == 0, Inf, 2Ω)
end
@samples root(positives(2, 3))

@elementwise cbrt(x) = 1 / 3Ω^2
@samples cbrt(reals(2, 3))

# The cosine of the angle of (x, y), and 0 at the origin. The quotient's own derivative would cancel.
@elementwise function cosine(x, y)
    size = hypot(x, y)
    radius = ifelse(size == 0, Inf, size)
    Ω = x / radius
    sine = y / radius
    (sine / radius * sine, -(sine / radius * Ω))
end
@samples cosine(reals(2, 3), reals(1, 3))

@elementwise hypot(x, y) = (cosine(x, y), cosine(y, x))
@samples hypot(reals(2, 3), reals(1, 3))

# Only the real part of a real result's tangent counts, which makes these four elementwise.
@elementwise abs(x) = conj(sign(x))
@samples abs(reals(2, 3)), abs(complexes(2, 3))

@elementwise function abs2(x)
    Ω = ifelse(iscomplex(x), real(x)^2 + imag(x)^2, x^2)
    2conj(x)
end
@samples abs2(reals(3)), abs2(complexes(3))

@elementwise real(x) = 1
@samples real(reals(3)), real(complexes(2, 3))

@elementwise imag(x) = -im
@samples imag(complexes(2, 3))

@linear conj(x) = conj(Δ)
@samples conj(reals(3)), conj(complexes(2, 3))

# Only a change across the direction of x turns it. A real number has none.
@general function sign(x)
    radius = ifelse(x == 0, Inf, abs(x))
    pullback = ifelse(iscomplex(x), imag(conj(Ω) * Δ) / radius * Ω * im, 0)
    pushforward = ifelse(iscomplex(x), imag(conj(Ω) * Δ) / radius * Ω * im, 0)
end
@samples sign(reals(2, 3)), sign(complexes(2, 3))
