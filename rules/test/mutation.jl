# Writes to traced arrays, and the views that share them.

using Random

@testset "whole-array: $text" for (text, f) in @cases begin
    (x .*= x; x .+= 1; x)
    (y = exp.(x); z = y * y; y[:, 1] .= 0; y[2, :] = z[:, 3]; (y, z))
    (y = copy(x); y[1:2, 2:3] .*= x[2:3, 1:2]; (x, y))
    (y = zero(x); y[diagind(y)] .+= x[:, 1] .^ 2; y[[1, 1, 3], :] = x .^ 2; y)
    (y = similar(x, 2, 3); mul!(y, x[1:2, :], x); mul!(y, x[2:3, :], x', 0.5, sum(x)); y)
    (y = fill!(similar(x, 3), NaN); mul!(y, x, x[:, 1], sum(x), 0); y)
    (v = view(x, 2:3, :); before = sum(v .^ 3); x .= sin.(x); v .*= v; (before, v, x))
    (v = view(view(x, :, 2:3), 1:2, 2); v .= v .* x[2:3, 1]; x)
    (r = vec(x); r[2:2:8] .= r[1:4] .^ 2; t = x'; t[1, :] .= t[:, 2] .* 2; (x, r, t))
    (z = x .* cis.(x); t = z'; t[:, 1] .*= 2im; z[:, 2]' .= x[1:1, :] .* im; (z, t))
    (p = PermutedDimsArray(reshape(x, 3, 1, 3), (3, 1, 2)); p[1:2, 1:1, :] .*= sum(x); x)
    (@views(x[2:end, :] .+= x[1:end-1, :] .^ 2); x)
    (v = view(x, (0:1) .* 2 .+ 1, :); v .*= v; w = view(x, :, [3, 1]); w .+= w .^ 2; @views(x[x .> 1] .-= 1); x)
    (for c in eachcol(x); c ./= norm(c); end; x)
    (x[x .< 0] .= 0; x[x .> 1] .*= 2; x)
    (y = similar(x); copyto!(y, x'); copyto!(y, 2, x, 4, 3); axpy!(sum(x), x, y); axpby!(2, x .^ 2, sum(x), y))
    (y = copy(x); lmul!(sum(x), y); rmul!(y, UpperTriangular(x)); ldiv!(LowerTriangular(x), y); rdiv!(y, Diagonal(x)))
    (y = similar(x, 1, 3); sum!(y, x .^ 2); reverse!(x; dims = 1); triu!(x); clamp!(x, -1, 0.6); (x, y))
    (y = similar(x); map!(sin, y, x); transpose!(x, y); cumsum!(y, x; dims = 2); normalize!(y))
    (v = similar(x, 0); foreach(c -> push!(v, sum(abs2, c)), eachcol(x)); append!(v, v .^ 2); v .*= v; resize!(v, 5))
    (v = x[:, 1]; w = view(v, 1:2); push!(v, sum(x)); v .*= v; pushfirst!(v, 2); deleteat!(v, 3); (v, w))
    (D = Diagonal(view(x, :, 1)); y = D * x; x .*= 2; D.diag .+= 1; (D * y, x))
    (y = cholesky!(Symmetric(x * x')).U; y)
    (y = similar(x, Float32); y .= 0.5; z = similar(x, Bool); z .= x .> 0; x .* y .* z)
    (y = reshape(x, 9)[:]; y .= 0; r = reverse(x; dims = ()); r .= 1; c = circshift(x, 0); c .= 2; p = x^1; p .= 3; x)
end
    check(weighed ∘ f, GENERAL; order = 2)
end

@testset "by element: $text" for (text, f) in @cases begin
    (for i in 2:length(x); x[i] = x[i] * x[i-1] + 1; end; x)
    (y = x * x'; z = y * y; y[1, 2] = z[2, 2]; (x[1], x[2]) = (x[2], x[1]); (x, y, z))
    (v = view(x', 2:3, :); for i in eachindex(v); v[i] *= i[1] + sum(v); end; x)
    (v = view(x, 1, 2); v[] *= x[1]; v .+= x[2]; (x, sum(v)))
    (y = zero(x[1, :]); view(y, [1, 1, 3]) .+= x[2, :] .^ 2; i = [2, 2]; @views(y[i] .+= x[:, 1]); y[i] .+= x[:, 2]; y)
    (v = x[1, :]; push!(v, pop!(v)^2, 3); insert!(v, 2, popfirst!(v)); sort!(v); v)
    (y = zeros(eltype(x), 2, 3); y .= x .^ 2; y[:, 1] .= (x[1], x[2]); x[:, 2] .= (x[3], 1); x[1, :] = [x[1], 2, x[6]]; (x, y))
    (v = x[1, :]; foreach(k -> pushfirst!(v, k * v[1]), 1:9); prepend!(v, x[2, :]); popat!(v, 2); keepat!(v, 2:9))
    (v = x[1, :]; t = splice!(v, 2); w = splice!(v, 1:1, x[2, :] .^ 2); (t, v, w, map(*, v, x[2, :])))
    (y = similar(typeof(x), 2, 3); F = qr(x * x'); ldiv!(y, F, x); (ldiv!(qr(WIDE * WIDE'), y), ldiv!(F, x[:, 1]), inv(F)))
    (z = +x; z[1] = 3; i = [1, 2]; v = view(x, i); total = sum(v); i[1] = 3; (x, total, sum(v)))
    (d = x[1, :]; T = SymTridiagonal(d, [1.0, 2.0]); d .*= d; D = Diagonal(x[:, 1]); rmul!(D, x[1] - 0.9); (T + T, D))
    (y = zero(x); map(i -> y[i] = x[i] * sum(y) + 1, 1:6); map(v -> (x[end] += v; v), x))
    (y = zero(x); Threads.@threads(for i in 1:6; y[i] = x[i]^i; end); y)
    (x[[CartesianIndex(1, 2), CartesianIndex(2, 3)]] .*= x[1]; x[[true, false], 2] .= x[2]^2; x)
    (y = similar(x); n = Ref(0); y .= (() -> n[] += 1).(); x .* y)
    (parent(view(x, :, 1)), parent(x'), parent(view(view(x, :, 2:3), 1, :)), parent(vec(x)), parentindices(view(x, 2, :))[1])
    (r = Xoshiro(1); x .* rand!(r, similar(x)) .+ randn(r, eltype(x)) .* rand(r, eltype(x), 2, 3) .* sum(randn(r, eltype(x), 99)))
end
    check(weighed ∘ f, WIDE, copy; order = 2)
end

@testset "what was overwritten passes nothing back" begin
    @test gradient(x -> (y = sqrt.(x); y[1] = 0; sum(y)), [0.0, 4.0]) == ([0, 0.25],)
end

const SHARED = [1.0, 2.0]
shared_total() = sum(SHARED)

@testset "a large constant that is overwritten between its uses" begin
    A = ones(70, 70)
    f(x) = sum(k -> (A .= k ÷ 2; sum(A * x)), 2:5)
    @test gradient(f, ones(70, 1)) == (fill(70 * (1 + 1 + 2 + 2), 70, 1),)
end

@testset "an argument that has two names" begin
    x = [1.0, 2.0]
    @test_throws "another name" gradient((a, b) -> (a[1] = 0; sum(b)), x, x)
    @test_throws "another name" gradient(a -> (a[1] = 0; sum(x)), view(x, 1:1))
    @test x == [1, 2]
    @test_throws "another name" gradient(a -> (total = s(a); reverse!(x); total), x)
    for n in 1:40
        y = direction(zeros(n))
        @test_throws "another name" gradient(a -> (total = s(a); y .*= -1; total), y)
    end
    table = Dict(:a => 1.0)
    @test_throws "another name" gradient(t -> (t[:a] *= 2; table[:a] * t[:a]), table)
    @test_throws "made a copy" gradient(a -> (convert(Vector, a)[1] = 0; sum(a)), [1.0])
    @test gradient(a -> sum(setindex!(convert(Vector, copy(a)), 0, 1)), [1.0, 2.0]) == ([0, 1],)
    @test_throws "made a copy" gradient(a -> (S = Symmetric(Diagonal(a)); a .= 0; sum(S)), [1.0])
    @test_throws "another name" gradient(a -> (a[1] = 0; shared_total()), SHARED)
    @test_throws "another name" gradient((a, b) -> (a[1] = 2a[1]; sum(b[1])), fill([[1.0]], 2)...)
    @test gradient((a, b) -> sum(a[1]) + 2sum(b[1]), fill([[1.0]], 2)...) == ([[1]], [[2]])
    y = [1.0, 2.0]
    @test gradient(a -> (y .*= 2; square = dot(a, a); y ./= 2; square), y) == ([2, 4],)
    @test_throws "another name" jacobian(a -> (b = a .^ 2; y[1] = 5; b), y)
    @test_throws "another name" hessian(a -> (b = s(a); y[1] = 6; b), y)
    device = Strict([1.0, 2.0])
    @test_throws "another name" gradient(a -> (total = s(a); device .*= 2; total), device)
end

@testset "bad writes" begin
    x = [1.0, 2.0]
    @test_throws BoundsError gradient(x -> (x[3] = 1; sum(x)), x)
    @test_throws BoundsError gradient(x -> (view(x, 1:1)[2] = 1; sum(x)), x)
    @test_throws BoundsError gradient(x -> sum(x[[true]]), x)
    @test_throws DimensionMismatch gradient(x -> sum(x .= [1, 2, 3]), x)
    @test_throws DimensionMismatch gradient(x -> (x[1:2] = [1.0]; sum(x)), x)
    @test_throws InexactError gradient(x -> sum(x .= x .* im), x)
    @test_throws "has overwritten" gradient(x -> sum(rmul!(view(x, [1, 1]), 2)), x)
    @test_throws "has overwritten" gradient(x -> (v = view(x, [2, 2]); sum(map!(abs2, v, v))), x)
    @test_throws "has overwritten" gradient(x -> sum(map!(abs2, view(x, 2:-1:1), x)), x)
    @test_throws "has overwritten" gradient(x -> (v = view(x, [2, 2])'; sum(v .*= 2)), x)
    @test_throws HostAccess gradient(x -> (x[1] = 0; sum(x)), Strict(x))
end

@testset "a write costs what it writes, and large arrays are reused safely" begin
    # The interpreter allocates for every element, so this runs compiled.
    script = """
        include($(repr(joinpath(@__DIR__, "..", "load.jl"))))
        using DeviceRules
        function f(x)
            y, queue = similar(x), x[1:1]
            for i in eachindex(x)
                view(y, :)[i] = x[i] * popfirst!(push!(queue, x[i]))
            end
            return sum(y)
        end
        bytes(n) = (x = ones(n); gradient(f, x); @allocated gradient(f, x))
        A, x = fill(0.01, 100, 100), ones(100, 100)
        kept, back = pullback(x -> exp.(A * x), x)
        first = withgradient(x -> sum(exp.(A * x)), x)
        gradient(x -> sum(exp.(2A * x)), x)
        slopes = (first.grad[1], back(x)[1], kept)
        print(bytes(8000) / bytes(1000) < 10, " ", all(slope -> all(≈(exp(1)), slope), slopes))"""
    @test read(`$(Base.julia_cmd()) --compile=yes -O0 -e $script`, String) == "true true"
end
