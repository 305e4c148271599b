# LinearAlgebra's systems and factorisations under `gradient`, and the values of the special functions.

using DeviceRules: op

const GENERAL = [2.0 0.3 -0.5; 0.1 -1.5 0.4; 0.7 0.2 1.8]
const TALL = [0.9 -0.4; 0.2 1.1; -1.2 0.8]

weighed(y) = sum(abs2.(y) .* reshape(1:length(y), size(y)))

@testset "$name" for (name, f, x) in [
    ("inv", inv, GENERAL),
    ("negative power", x -> x^-2, GENERAL),
    ("det", x -> [det(x)], GENERAL),
    ("det of a singular matrix", x -> [det(x) + 1], [1.0 2.0; 2.0 4.0]),
    ("logdet", x -> [logdet(x * x'), logabsdet(x)[1]], GENERAL),
    ("solve", x -> x \ x[1, :], GENERAL),
    ("solve with a constant matrix", x -> GENERAL \ x, TALL),
    ("solve with structure", x -> LowerTriangular(GENERAL) \ (Diagonal(GENERAL) \ x), TALL),
    ("least squares", x -> x \ [1.0, 2.0, 4.0], TALL),
    ("pinv", x -> pinv(x'), TALL),
    ("pinv that cuts off", x -> pinv(x; rtol = 0.9), TALL),
    ("cholesky", x -> cholesky(Symmetric(x * x')).L, GENERAL),
    ("cholesky's solve", x -> (c = cholesky(Symmetric(x * x')); (c \ x[1, :]) .* logdet(c)), GENERAL),
    ("exp", x -> exp(4x) / 1000, GENERAL),
    ("qr", x -> qr(x').R, TALL),
    ("the thin Q", x -> ((Q, R) = qr(x); Matrix(Q) .+ Q * R), TALL),
    ("the square Q", x -> qr(x).Q' * [1.0, -2.0, 4.0] .+ qr(x).Q[:, end], TALL),
    ("a complex Q", x -> (Q = qr(x .+ im .* x .^ 2).Q; (Q * GENERAL) * Q'), TALL),
    ("least squares by qr", x -> qr(x) \ [1.0, 2.0, 4.0], TALL),
    ("svd", x -> svd(x).U .* svdvals(x)', TALL),
    ("complex svd", x -> svd(x' .+ im .* x' .^ 2).Vt, TALL),
    ("opnorm", x -> [opnorm(x)], TALL),
    ("eigvals", x -> eigvals(Symmetric(x)), GENERAL),
    ("complex eigvals", eigvals, GENERAL),
    ("eigen", x -> eigen(Symmetric(x)).vectors, GENERAL),
]
    value, (found,) = withgradient(weighed ∘ f, x)
    @test value ≈ weighed(f(x)) && agrees(found, numeric_gradient(weighed ∘ f, x))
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
