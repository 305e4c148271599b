# A matrix is the last two axes. Any axes before them are a batch, and broadcast.

@general function matmul(a, b)
    pullback = (matmul(Δ, b'), matmul(a', Δ))
    pushforward = (matmul(Δ, b), matmul(a, Δ))
end
@samples matmul(reals(2, 3), reals(3, 4)), matmul(complexes(2, 3), complexes(3, 1))
@samples matmul(reals(2, 2, 3), reals(1, 3, 2))

@linear tr(x) = ondiagonal(Δ, 0, x)
@samples tr(reals(3, 3)), tr(complexes(2, 3))

@linear diag(x; offset) = ondiagonal(Δ, offset, x)
@samples diag(reals(3, 4); offset = 1), diag(complexes(3, 2); offset = -1), diag(reals(2, 2, 3); offset = 0)
