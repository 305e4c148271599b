# Three slopes are rules of their own, because the derivatives of their formulas would cancel or overflow.

# 1 / cosh(x)^2. As 1 - tanh(x)^2 it would lose every digit in the tails.
@elementwise function sech2(x)
    small = exp(-2 * ifelse(iscomplex(x), ifelse(real(x) < 0, -x, x), abs(x)))
    Ω = 4small / (1 + small)^2
    -2Ω * tanh(x)
end
@samples sech2(reals(2, 3)), sech2(complexes(3))

# 1 / sqrt(1 - x^2). Of a complex number's two roots it takes the one on the side of `near`, so that on a
# branch cut a derivative follows the value, whichever side the device chose for that.
@elementwise function asin_slope(x, near)
    root = sqrt(1 - x) * sqrt(1 + x)
    Ω = 1 / ifelse(iscomplex(x), ifelse(real(sign(root) * conj(near)) < 0, -root, root), root)
    (x * Ω * Ω * Ω, 0)
end
@samples asin_slope(reals(3; from = -0.8, to = 0.8), 1.0), asin_slope(complexes(3), -1.0)

@elementwise function atanh_slope(x)
    Ω = 1 / (1 - x) / (1 + x)
    x * Ω * Ω * 2
end
@samples atanh_slope(reals(3; from = -0.8, to = 0.8)), atanh_slope(complexes(3))

@elementwise sin(x) = cos(x)
@samples sin(reals(2, 3)), sin(complexes(3))

@elementwise cos(x) = -sin(x)
@samples cos(reals(2, 3)), cos(complexes(3))

@elementwise tan(x) = ifelse(iscomplex(x), sech2(im * x), 1 + Ω^2)
@samples tan(reals(2, 3; from = -1, to = 1)), tan(complexes(3))

@elementwise asin(x) = asin_slope(x, ifelse(iscomplex(x), cos(Ω), 1))
@samples asin(reals(2, 3; from = -0.8, to = 0.8)), asin(complexes(3))

@elementwise acos(x) = -asin_slope(x, ifelse(iscomplex(x), sin(Ω), 1))
@samples acos(reals(2, 3; from = -0.8, to = 0.8)), acos(complexes(3))

# 1 / (1 + x^2), in terms of 1 / x where the square could overflow.
@elementwise function atan(x)
    large = abs(x) > 2
    shrink = 1 / ifelse(large, x, 1)
    shrink * shrink / (1 + ifelse(large, shrink, x)^2)
end
@samples atan(reals(2, 3; from = -4, to = 4)), atan(complexes(3))

# Dividing twice, since the squared radius would overflow or vanish first.
@elementwise function atan(y, x)
    radius = hypot(y, x)
    (x / radius / radius, -y / radius / radius)
end
@samples atan(reals(2, 3), reals(1, 3))

@elementwise sinh(x) = cosh(x)
@samples sinh(reals(2, 3)), sinh(complexes(3))

@elementwise cosh(x) = sinh(x)
@samples cosh(reals(2, 3)), cosh(complexes(3))

@elementwise tanh(x) = sech2(x)
@samples tanh(reals(2, 3)), tanh(complexes(3))

@elementwise asinh(x) = ifelse(iscomplex(x), asin_slope(im * x, cosh(Ω)), 1 / hypot(x, 1))
@samples asinh(reals(2, 3)), asinh(complexes(3))

@elementwise acosh(x) = ifelse(iscomplex(x), im * asin_slope(x, im * sinh(Ω)), 1 / (sqrt(x - 1) * sqrt(x + 1)))
@samples acosh(reals(2, 3; from = 1.5, to = 3)), acosh(complexes(3))

@elementwise atanh(x) = atanh_slope(x)
@samples atanh(reals(2, 3; from = -0.8, to = 0.8)), atanh(complexes(3))
