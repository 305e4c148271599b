# LinearAlgebra's systems and factorisations under `gradient`, and the values of the special functions.

using DeviceRules: op

positive(x) = x * x' + I
complexed(x) = x .+ im .* x .^ 2

const ON_ANY_DEVICE = @cases begin
    inv(x), x^-2, det(x), logdet(x * x'), logabsdet(x)[1]
    x \ x[1, :], x[1:1, :] / x, x[:, 1]' / x
    pinv(x[:, 1:2]'), pinv(x[:, 1:2]; rtol = 0.9), x[:, 1:2] \ x[:, 3]
    (c = cholesky(Symmetric(positive(x))); (c.L, c.U, c.UL, c \ x[1, :], logdet(c), det(c), inv(c), x / c))
    (c = cholesky(Hermitian(positive(complexed(x)), :L)); (c.L, c.U, c.UL))
    cholesky((positive(x) + positive(x)') / 2).factors
    (f = lu(x[[2, 3, 1], :]); (f.L, f.U, f.P, f.factors, f \ x, det(f), logabsdet(f), inv(f)))
    lu(complexed(x[:, 1:2])).L, lu(x[2:3, :]).U, lu(x, NoPivot()).U
    exp(4x) / 1000, sin(x), cos(x), sinh(x), cosh(x)
    sqrt(positive(x) + triu(x) / 4), log(positive(x) + triu(x) / 4), positive(x)^0.3
    sqrt(x), log(x)
    sqrt(complexed(x))
    lyap(x, x'), sylvester(x, x[1:2, 1:2] + 3I, x[:, 1:2])
    qr(x[1:2, :]).R, qr(x[:, 1:2]) \ x[:, 3]
    svd(x[:, 1:2]).U, svd(x[1:2, :]).Vt, svdvals(x), opnorm(x)
    (f = svd(complexed(x[:, 1:2])); (f.U, f.S, f.Vt))
    (f = svd(complexed(x[1:2, :])); (f.U, f.S, f.Vt))
    (f = svd(Symmetric(x)); (f.U .* f.V, f.S))
    eigvals(Symmetric(x)), eigvecs(Symmetric(x, :L)) .^ 2, eigmax(Symmetric(x))  # the signs jump, so see below
    eigvecs(Hermitian(complexed(x))) .^ 2, eigvecs(Hermitian(complexed(x), :L)) .^ 2
    eigvals(x), eigen(x + x').vectors .^ 2
    eigen(SymTridiagonal(x[:, 1], x[1:2, 2])).vectors, eigvals(SymTridiagonal(x[:, 1], x[1:2, 2]))
    cov(x), cov(x; dims = 2, corrected = false), cov(x[:, 1]), cov(x[:, 1], x[:, 2]), cov(complexed(x), x[:, 1])
    cor(x), cor(x; dims = 2), cor(x[:, 1], x[:, 2]), cor(x, x[:, 1:2] .^ 2)
end

@testset "$text" for (text, f) in sampled(ON_ANY_DEVICE, 10)
    check(weighed ∘ f, GENERAL; order = 2)
end

@testset "$text" for (text, f) in @cases begin
    GENERAL \ x, LowerTriangular(GENERAL) \ (Diagonal(GENERAL) \ x), x' / GENERAL, Symmetric(GENERAL) \ x
    cholesky(positive(GENERAL)) \ x, lu(GENERAL) \ x, Tridiagonal(GENERAL) \ x[:, 1]
    qr(GENERAL) \ x, qr(GENERAL).Q * x, qr(GENERAL).Q' * x[:, 1], eigvals(Symmetric(x * x'), 2:3)
    ((Q, R) = qr(x); Matrix(Q) .+ Q * R)
    qr(x).Q' * [1.0, -2.0, 4.0] .+ qr(x).Q[:, end]
    (Q = qr(complexed(x)).Q; (Q * GENERAL) * Q')
    eigen([x[1] x[2]; -x[3] x[4]] .- [0 1; 3 0] .* x[1, 2]).vectors, eigen(complexed(x[1:2, :])).vectors
    (m = [x[1]+2 x[2]; x[2] x[3]+3]; (eigvals(Symmetric(m)), cholesky(m).L, sqrt(m), exp(m), svdvals(m), lu(m).U))
    sort(x; dims = 1), median(x), mapslices(v -> v ./ sum(v), x; dims = 2), cumprod(x; dims = 1)
end
    check(weighed ∘ f, TALL, copy)
end

@testset "signs and phases are LinearAlgebra's" for f in (Symmetric, Hermitian ∘ complexed, x -> x + x')
    @test first(pullback(eigvecs ∘ f, GENERAL)) ≈ eigvecs(f(GENERAL))
    @test first(pullback(x -> svd(f(x)).U, GENERAL)) ≈ svd(f(GENERAL)).U
end

@testset "ties and singular matrices" begin
    check(x -> det(x) + 1, [1.0 2.0; 2.0 4.0])
    check(x -> weighed((sqrt(x), log(x))), Matrix(1.0I, 2, 2); order = 1 + FULL)
    @test_throws "singular" gradient(x -> sum(sqrt(x)), zeros(2, 2))
    @test_throws SingularException gradient(x -> sum(lu(x).U), [1.0 2.0; 2.0 4.0])
    @test withgradient(x -> issuccess(cholesky(x; check = false)) || isposdef(x) ? 0 : sum(x), -ones(2, 2)).val == -4
    tied = [2.0 1 1; 1 2 1; 1 1 2]
    @test first(pullback(x -> eigen(Symmetric(x)).vectors, tied)) ≈ eigen(Symmetric(tied)).vectors
end

@testset "fft" for n in (1, 5, 12)
    x = direction(zeros(ComplexF64, 2, n))
    @test op.fft(x, 2) ≈ x * [cispi(-2j * k / n) for j in 0:n-1, k in 0:n-1]
end

@testset "special values" begin
    @test op.erf([0.0, 1.0, -Inf]) ≈ [0, 0.8427007929497149, -1] rtol = 1e-15
    @test op.erfc(10.0) ≈ 2.088487583762545e-45 rtol = 1e-14
    @test op.gammaln([0.5, 11.0, -0.5]) ≈ log.([sqrt(π), factorial(10), 2sqrt(π)]) rtol = 1e-14
    @test op.digamma(1.0) ≈ -Base.MathConstants.eulergamma rtol = 1e-14
    @test op.hurwitz(2.0, 1.0) ≈ π^2 / 6 rtol = 1e-14
    @test op.gammaln(3f0) isa Float32
end
