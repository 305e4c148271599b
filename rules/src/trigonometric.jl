@elementwise sin(x) = cos(x)
@samples sin(reals(2, 3)), sin(complexes(3))

@elementwise cos(x) = -sin(x)
@samples cos(reals(2, 3)), cos(complexes(3))

@elementwise tan(x) = 1 + Ω^2
@samples tan(reals(2, 3; from = -1, to = 1)), tan(complexes(3))

@elementwise asin(x) = 1 / sqrt((1 - x) * (1 + x))
@samples asin(reals(2, 3; from = -0.8, to = 0.8)), asin(complexes(3))

@elementwise acos(x) = -1 / sqrt((1 - x) * (1 + x))
@samples acos(reals(2, 3; from = -0.8, to = 0.8)), acos(complexes(3))

@elementwise atan(x) = 1 / (1 + x^2)
@samples atan(reals(2, 3)), atan(complexes(3))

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

@elementwise tanh(x) = 1 - Ω^2
@samples tanh(reals(2, 3)), tanh(complexes(3))

@elementwise asinh(x) = 1 / cosh(Ω)
@samples asinh(reals(2, 3)), asinh(complexes(3))

# Two roots, which is right on both sides of the complex branch cut.
@elementwise acosh(x) = 1 / (sqrt(x - 1) * sqrt(x + 1))
@samples acosh(reals(2, 3; from = 1.5, to = 3)), acosh(complexes(3))

@elementwise atanh(x) = 1 / ((1 - x) * (1 + x))
@samples atanh(reals(2, 3; from = -0.8, to = 0.8)), atanh(complexes(3))
