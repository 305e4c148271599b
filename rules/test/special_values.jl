# Base and LinearAlgebra take short cuts at 0, 1 and -1. A gradient there is right, or the call throws.

using Printf, SparseArrays

"Whether `f` has its own value and the right gradient at `x`. It is `missing` where `f` is not smooth."
function isright(f, x)
    expected = try
        slopes = [numeric_gradient(f, x .+ step) for step in (0, 1e-4, -1e-4)]
        all(slope -> isapprox(slope, slopes[1]; rtol = 0.02, atol = 2e-3), slopes) || return missing
        slopes[1]
    catch problem
        return problem isa DomainError ? missing : rethrow()
    end
    value, (found,) = withgradient(f, x)
    return isapprox(value, f(x); atol = 1e-14) && isapprox(found, expected; rtol = 1e-5, atol = 1e-6)
end

const OF_ONE_NUMBER = [
    sin, cos, tan, sec, csc, cot, sind, cosd, tand, secd, cscd, cotd, sinpi, cospi, tanpi, sinc, cosc, asin, acos,
    atan, acot, asind, acosd, atand, acotd, sinh, cosh, tanh, sech, csch, coth, asinh, acosh, atanh, acsch, exp, exp2,
    exp10, expm1, log, log2, log10, log1p, sqrt, cbrt, inv, abs, abs2, sign, deg2rad, rad2deg, mod2pi, nextfloat,
    prevfloat, x -> imag(cispi(x)), x -> imag(cis(x)), x -> sum(sincosd(x)), x -> ldexp(x, 3), x -> fma(x, 2.0, x),
    x -> muladd(x, x, x), x -> x * round(x + 0.123; digits = 1), x -> x * floor(x + 0.55; digits = 1),
    x -> x * ((x + 7.5) ÷ 2), x -> x * fld(x + 0.5, 2), x -> x * Int(floor(x + 2.5)), x -> rem2pi(x + 7, RoundNearest),
    x -> x^0 + x^1 + x^3, x -> 2^x + 1^x, x -> hypot(x, 1, 2), x -> clamp(x, -2, 2), x -> copysign(x + 3, -1),
    x -> evalpoly(x, (1, 2, 3)), x -> log(3, x + 2), x -> atand(x, 2), x -> real(inv(x + 2im)), x -> imag(sqrt(2 + x * im)),
    x -> imag(exp(x * im)), x -> real((1 + x * im) / (2 + x * im)), x -> angle(2 + x * im),
    x -> cotd(90 + x), x -> weighed((sinpi(complex(x)), cospi(x / 2 + 0im), sinc(complex(x)), cispi(x + x * im))),
    x -> sum(0:x/9+0.3:1.1) + sum(x * (0:0.5:1)), x -> imag(ComplexF64(x) * im),
]

@testset "function $i of a number" for (i, f) in sampled(collect(enumerate(OF_ONE_NUMBER)), 25)
    for g in (f, x -> sum(f, x .* [1.0]), x -> sum(y -> f(y), x .* [1.0]))
        results = skipmissing([isright(g, x) for x in (0.0, 1.0, -1.0, 0.4, 1.5)])
        @test !isempty(results) && all(results)
    end
end

@testset "special angles" begin
    @test withgradient(sind, 180.0) == (val = 0.0, grad = (-deg2rad(1),))
    @test hessian(sinc, 0.0) ≈ -π^2 / 3
    @test withgradient(cospi, 1e15 + 0.5).val == 0 && withgradient(tand, 90.0).val == Inf
end

const SQUARE, COLUMN = [1.0 2.0; 3.0 4.0], [1.0, 2.0]

@testset "linear algebra $i" for (i, f) in enumerate([
    t -> sum(t * SQUARE * COLUMN),
    t -> sum(SQUARE * COLUMN * t) + sum(t * SQUARE * SQUARE),
    t -> sum(mul!(fill(zero(t) + 1, 2), SQUARE, COLUMN, t, t)),
    t -> sum(axpy!(t, COLUMN, fill(t, 2))) + sum(axpby!(t, COLUMN, t, fill(t + 3, 2))),
    t -> det([1 3; t 2]) + det(Real[1 t; 3 2]),
    t -> sum([1 3; t 5] \ COLUMN) + sum(inv([4 t; t 2])) + logdet([4 1; t 2]),
    t -> dot(COLUMN, SQUARE, [t, 2t]) + dot([t, 1], [t 1; 2 t], COLUMN),
    t -> sum(abs2, ones(4, 4) * [t * i * j for i in 1:4, j in 1:4] .+ 1) + sum([t 1; 2 3; 4 t] * [t, 1]),
    t -> sum(kron([t 1], [t, 2])) + sum([1 t; t 2]^3) + sum(Diagonal([t, 1]) * [t 2; 3 4]),
    t -> sum(UpperTriangular([2 t; 0 3]) \ [t, t]) + sum(Tridiagonal([t], [3, 4 + t], [t]) * [t, 1]),
    t -> sum(lu([4 1; t 2]).U) + norm([t, 2]) + sum(cross([t, 1, 0], [2, t, t])),
])
    for g in (f, t -> sum(f, t .* [1.0])), t in (0.0, 1.0, -1.0)
        @test isright(g, t)
    end
end

@testset "the user's own tests get the truth" begin
    for test in (iszero, t -> t == 0, t -> istriu([1 2; t 3]), t -> isdiag([1 t; t 3]), t -> all(iszero, [t, t]))
        @test withgradient(t -> test(t) ? 2t : t + 1, 0.0) == (val = 0.0, grad = (2.0,))
    end
end

@testset "generic code that would drop a gradient throws" begin
    @test_throws "exactly 0 or 1" gradient(t -> det(Real[t 2 1; t 1 3; t 5 4]), 0.0)
end

@testset "functions with state" begin
    x = [1.0, 2.0]
    @test gradient(v -> (h = 0.0; sum(map(y -> h += y, v))), x) == ([2, 1],)
    @test gradient(v -> (h = 0.0; sum(y -> h += y, v)), x) == ([2, 1],)
    @test gradient(v -> (h = Ref{Real}(1.0); sum((y -> h[] *= y).(v))), x) == ([3, 1],)
    @test gradient(v -> (seen = []; sum(y -> (push!(seen, y); y), v) + prod(seen)), x) == ([3, 2],)
    @test_throws "between its calls" gradient(v -> (global kept = 0.0; sum(y -> (global kept += y), v)), x)
    @test_throws "between its calls" gradient(v -> (global kept = 0.0; sum(y -> (z = kept; global kept = y; z), v)), x)
    @test_throws "between its calls" gradient(v -> (sum(y -> (global kept = y), v); kept), x)
    counted(v) = (n = [0]; any(y -> (n[1] += 1; y > 0), v); sum(first, map(y -> (n[1] += 1) > 2 ? (y * n[1],) : y, v)))
    @test gradient(counted, x) == ([1, 3],)
end

const STARTS = [0.0 1.0 -1.0; 1.0 -1.0 0.0; 0.0 0.0 1.0]

const OF_A_MATRIX = @cases begin
    sum(x), sum(abs2, x; dims = 1), prod(x), prod(x; dims = 2), cumsum(x; dims = 1), cumprod(x; dims = 2), mean(x)
    var(x), std(x; dims = 1), cov(x), cor(x), norm(x), norm(x, 3), normalize(x[:, 1]), dot(x, x), tr(x)
    x * x, x' * x, x * x[:, 1], x[:, 1]' * x * x[:, 2], dot(x[:, 1], x, x[:, 3]), x[1] * x * x[:, 2], x^3, kron(x, x)
    x + I, x[1] * I - x, x * (x[2] * I), triu(x), tril(x), diag(x), diagm(x[:, 1]), cross(x[:, 1], x[:, 2])
    Diagonal(x) * x, x * UpperTriangular(x), Symmetric(x) * x[:, 1], LowerTriangular(x + 2I) \ x, Tridiagonal(x) * x
    det(x), logabsdet(x)[1], inv(x), x \ x[:, 1], x' / x, pinv(x), lu(x + 3I).U, x[:, 1:2] \ x[:, 3]
    det(triu(x) + 2I + tril(x, -1) .* x[1]), inv(x .* x[1] + I), (x .* x[1] + I) \ x[:, 2], exp(x), exp(x .* x[1])
    cholesky(Symmetric(x .* x[1] + I)).U, sqrt(x .* x[1] + I), log(x .* x[1] + I), eigvals(Symmetric(x)), svdvals(x)
    qr(x + 2I).R .^ 2, opnorm(x), eigvecs(Symmetric(x)) .^ 2
    mul!(copy(x), x, x, x[1], x[2]), mul!(x[:, 1], x, x[:, 2], x[2], x[1]), axpy!(x[1], x, copy(x)), lmul!(x[2], copy(x))
    reverse(x), circshift(x, 1), repeat(x, 2), diff(x; dims = 1), [x x; x x], permutedims(x), x[[1, 1, 2], :]
end

# Each function gets a traced array, and then an ordinary one of traced numbers, for which Base's generic code runs.
@testset "at 0, 1 and -1: $text" for (text, f) in sampled(OF_A_MATRIX, 4)
    for g in (f, f ∘ collect)
        @test isright(weighed ∘ g, STARTS)
    end
end

@testset "a matrix that happens to have a structure: $text" for (text, f) in @cases begin
    Tridiagonal(x) \ COLUMN, UpperHessenberg(x) \ COLUMN, factorize(x + [1 2; 3 4]) \ COLUMN
    tanh(x), tan(x), sincos(x), 2^x
    sparse(x) * COLUMN, sparse(SQUARE) * x[2], sparse(SQUARE) .* x, sparse(SQUARE) + x
    dot(x[:, 1], sparse(SQUARE), x[:, 2])
    sparse(SQUARE) \ x, lu(sparse(SQUARE)) \ x[:, 1], cholesky(sparse(SQUARE * SQUARE')) \ x
    sparse(SQUARE)' \ x, x[:, 1]' / sparse(SQUARE), sparse(SQUARE) \ [x[1], 2]
end
    check(weighed ∘ f, [1.0 0.0; 0.0 2.0], copy)
end

@testset "generic code that would assume symmetry throws" for f in (atan, asinh, factorize)
    @test_throws "symmetric matrix" gradient(x -> sum(f(x) \ COLUMN), [1.0 0.5; 0.5 2.0])
end

@testset "discarded branches" begin
    v = Strict([-1.0, 0.0, 4.0])
    slopes(f) = Array(only(gradient(f, v)))
    @test slopes(v -> (y = max.(v, 0); sum(sqrt.(y[[1, 3]])))) == [0, 0, 0.25]
    @test slopes(v -> (y = sqrt.(abs.(v)); sum(ifelse.(v .> 0, y, 0)))) == [0, 0, 0.25]
    @test slopes(v -> (y = log.(abs.(v))'; maximum(y .+ Strict([1.0, 2.0])))) == [0, 0, 0.25]
    @test slopes(v -> (y = cbrt.(v); sum(DeviceRules.op.relu(y .- 1)))) ≈ [0, 0, 4^(-2 / 3) / 3]
    @test !any(signbit, slopes(v -> sum(max.(v, 1)) + sum(v[3:3])))
    @test gradient(t -> sqrt(max(t, 0)) + max(sqrt(t + 1), 1), -1.0) == (0,)
    # A zero that was computed is no discarded one: the slope here is 1.
    @test isnan(slopes(v -> (y = cbrt.(v); sum(y .^ 3)))[2]) && isnan(slopes(v -> sum(cbrt.(v .^ 3)))[2])
    @test isnan(only(only(gradient(x -> -prod(cbrt.(x)[[1, 1, 1]]), [0.0]))))
    @test slopes(v -> sum(sqrt.(v .^ 2))) == [-1, 0, 1]
end

@testset "types, identity and domains are as they are alone" begin
    @test gradient(t -> t isa AbstractFloat ? t^2 : t, 3.0) == (6,)
    @test gradient(v -> copy(v) === v || v'' !== v || float(v) !== v ? 0 : sum(v), [1.0]) == ([1],)
    guarded(t) = try sqrt(t) catch problem; problem isa DomainError ? -t : rethrow() end
    @test gradient(guarded, -4.0) == (-1,) && gradient(v -> sum(guarded, v), [-4.0, 4.0]) == ([-1, 0.25],)
    @test_throws DomainError gradient(v -> sum(log.(v)), [-1.0])
    @test_throws DomainError gradient(t -> t^0.5, -1.0)
    @test withgradient(t -> t * length(@sprintf("%.3f", t) * "$t"), 1.0).val == 8
end
