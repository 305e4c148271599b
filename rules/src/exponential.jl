@elementwise exp(x) = Ω
@samples exp(reals(2, 3)), exp(complexes(3))

@elementwise exp2(x) = Ω * log(2)
@samples exp2(reals(2, 3)), exp2(complexes(3))

# Not Ω + 1, which loses every digit for very negative x.
@elementwise expm1(x) = exp(x)
@samples expm1(reals(2, 3)), expm1(complexes(3))

@elementwise log(x) = 1 / x
@samples log(positives(2, 3)), log(complexes(3))

@elementwise log2(x) = 1 / log(2) / x
@samples log2(positives(2, 3)), log2(complexes(3))

@elementwise log10(x) = 1 / log(10) / x
@samples log10(positives(2, 3)), log10(complexes(3))

@elementwise log1p(x) = 1 / (1 + x)
@samples log1p(positives(2, 3)), log1p(complexes(3))

# The logistic function of the gap, in a form that overflows at no order. Equal infinities tie.
@elementwise function logaddexp(x, y)
    gap = ifelse((x == y) & isinf(x), 0, x - y)
    (exp(-logaddexp(-gap, 0)), exp(-logaddexp(gap, 0)))
end
@samples logaddexp(reals(2, 3), reals(1, 3)), logaddexp([0.5, -40.0], [0.5, 40.0])
