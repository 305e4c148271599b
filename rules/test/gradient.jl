@testset "survey on the strict array" begin
    function exactly_typed(f, x)
        (g,) = gradient(f, x)
        isouter = x isa Union{Array,Strict} && !(g isa DeviceRules.TracedArray)
        return !isouter || typeof(g) === typeof(x) ? (g,) : error("the gradient is a $(typeof(g))")
    end
    report = test_gradient(exactly_typed)
    passed(report) == 137 || println(report)
    @test passed(report) == length(report.findings) == 137
end

@testset "the strict array refuses" begin
    @test_throws HostAccess Strict(WIDE)[1]
    @test_throws HostAccess Strict(WIDE) .+ WIDE
    @test_throws HostAccess gradient(x -> x[1], Strict(WIDE))
end

struct Scaled{T}
    factor::T
end
(f::Scaled)(y) = f.factor * y

@testset "expression $i" for (i, f) in enumerate([
    x -> sum(y -> y > 0 ? y * log(y) : 0, x),
    x -> s(map((a, b) -> a * exp(b), x, x .^ 2)),
    x -> (a = sum(x); sum(y -> sin(a * y), x)),
    x -> s(Scaled(maximum(x)).(x)),
    x -> s(sum(cos, x; dims = 2)) + prod(y -> 1 + y^2, x) + sum(x; init = 1.0),
    x -> s(x .* sum(x; dims = 1) ./ sum(x; dims = 2)),
    x -> s(x[1, :] .* x[:, 1]') + s(x[:, 1]' * x) + s(transpose(x[:, 2]) * x),
    x -> s([x x; 2x x .^ 2]) + s(reduce(hcat, [x, x .^ 2])) + s(stack((x, 2x); dims = 1)),
    x -> s(vcat(x[:, 1], sum(x))),
    x -> s(cumsum(reverse(x); dims = 2)) + s(repeat(x; inner = (1, 2), outer = (2, 1)) .^ 2),
    x -> s(kron(x, x')) + s((x * x')^3) + s(I - x * x') + s(Hermitian(x' * x .* x[1, :], :L)),
    x -> s(x[[2, 2, 1], [3, 3]]) + s(findmax(x; dims = 1)[1]),
    x -> norm(x, 1.5) + norm(x, -Inf) + norm(x, 2 + sum(x)) + dot(x[:, 1], x, x[1, :]),
    x -> mean(y -> y^2, x; dims = 1) |> s,
    x -> sum(abs.(x) .^ x) + sum(2 .^ x) + sum(atan.(x, 2)) + sum(hypot.(x, x .+ 1)),
    x -> sum(Float64.(x) .* count(>(0), x)) + sum(ℯ .^ x),
    x -> abs2(sum(cis, x)) + s(imag(sqrt.(x .+ 2im))),
    x -> sum(DeviceRules.op.logsumexp(x, (2,))) + s(DeviceRules.op.relu.(x)),
])
    check(f, WIDE; order = 2)
end

@testset "complex $i" for (i, f) in enumerate([
    z -> s(z) + real(tr(z * z')) + imag(sum(z)^2),
    z -> abs(dot(z, z .^ 2)) + norm(z, 3) + s(z[:, 1]' * z),
    z -> sum(real, exp.(z) ./ z) + sum(abs, z .^ 1.5) + s(transpose(z) * conj(z)),
])
    check(f, WIDE .+ im .* reverse(WIDE); order = 2)
end

@testset "an Array may be read by element $i" for (i, f) in enumerate([
    x -> x[1] * x[2, 3] + sum(x[i]^i for i in 1:6),
    x -> s([x[1], x[2]^2] .* x[:, 1]) + s(x[x .> 0]) + s(sort(vec(x)) .* (1:6)),
    x -> s(map(y -> y * x[1], x)),
    x -> s(WIDE' * x) + s(Diagonal([1.0, 2.0]) * x) + s(UpperTriangular(ones(2, 2)) * x) + [1.0, 2.0]' * x[:, 1],
    x -> s(x[:, 1]' * WIDE) + s(x' * Diagonal([1.0, 2.0])) + x[:, 1]' * [1.0, 2.0] + s(WIDE .* sum(x)),
    x -> s(x' * Real[x[1], 2.0]) + s(x .* Any[x[2], 1.0]) + s(WIDE * [x[1], x[2], 1.0]),
    x -> s(deepcopy(x) .* x),
    x -> det(x * x' + I) + s(inv(x * x' + I)),
])
    check(f, WIDE, copy)
end

@testset "products of every kind of factor" begin
    factors = [x -> x[:, 1], x -> x[:, 1:2], x -> x[:, 1]', x -> transpose(x[:, 1]), x -> x[:, 1:2]',
        x -> Diagonal(x[:, 1]), x -> UpperTriangular(x[:, 1:2]), x -> Symmetric(x[:, 1:2]), x -> view(x, :, 1:2)]
    for (left, right) in sampled(collect(Iterators.product(factors, factors)), 15)
        size(left(WIDE), 2) == size(right(WIDE), 1) || continue
        for f in (x -> s(left(x) * right(x)), x -> s(left(WIDE) * right(x)), x -> s(left(x) * right(WIDE)))
            @test agrees(gradient(f, WIDE)[1], numeric_gradient(f, WIDE))
        end
    end
end

# All that a minimal array type has: elements, `similar` and a broadcast style.
struct Boxed{T,N} <: AbstractArray{T,N}
    data::Array{T,N}
end
Base.size(x::Boxed) = size(x.data)
Base.getindex(x::Boxed, i::Int...) = x.data[i...]
Base.setindex!(x::Boxed, value, i::Int...) = setindex!(x.data, value, i...)
Base.similar(::Boxed, T::Type, size::Dims) = Boxed(Array{T}(undef, size))
Broadcast.BroadcastStyle(::Type{<:Boxed}) = Broadcast.ArrayStyle{Boxed}()
Base.similar(bc::Broadcast.Broadcasted{Broadcast.ArrayStyle{Boxed}}, T::Type) = Boxed(Array{T}(undef, size(bc)))

@testset "a minimal array type" begin
    check(x -> s(x) - tr(x * x') + s(x[[1, 1], :]) + maximum(tanh.(x)), WIDE, Boxed)
end

@testset "arguments" begin
    x = Strict(WIDE)
    @test Array(gradient(s, x')[1]) == 2WIDE'
    @test Array(gradient(s, view(x, :, 2:3))[1]) == 2WIDE[:, 2:3]
    @test gradient((a, n, b) -> a^n, 2f0, 3, [1.0]) == (12f0, nothing, [0.0])

    model = (layers = ([1.0, 2.0], [[3f0, 4f0]]), scale = 2.0, name = "net")
    (g,) = gradient(p -> sum(p.layers[1] .* p.layers[2][1]) * p.scale, model)
    @test g == (layers = ([6.0, 8.0], [[2f0, 4f0]]), scale = 11.0, name = nothing)
    @test g.layers[2][1] isa Vector{Float32}

    a, b = gradient((a, b) -> sum((a + b) .* [5.0, 6.0]), [1.0, 2.0], [3.0, 4.0])
    @test a == b == [5, 6] && !Base.mightalias(a, b)
    @test gradient(x -> sum(2x + x), fill(2.0)) == (fill(3.0),)
    @test gradient(x -> 1.0, [1.0]) == ([0.0],)
    @test gradient(norm, zeros(2)) == ([0, 0],) == gradient(std, ones(2))
    @test gradient(norm, Float32[3e30, 4e30])[1] ≈ [0.6, 0.8]
    @test gradient((x, y) -> sum(sqrt.(x) .+ y), [0.0], [1.0]) == ([Inf], [1.0])
    @test gradient(x -> foldl((y, _) -> y + 1, 1:20_000; init = x), 0.0) == (1.0,)
end

@testset "the trace's cotangent is added in place" begin
    # The interpreter allocates for every element, so this runs compiled.
    script = """
        include($(repr(joinpath(@__DIR__, "..", "load.jl"))))
        using DeviceRules
        x, f = ones(Float32, 512, 512), x -> sum(abs2, x) - tr(x)
        gradient(f, x)
        print(@allocated(gradient(f, x)) / sizeof(x))"""
    @test parse(Float64, read(`$(Base.julia_cmd()) --compile=yes -e $script`, String)) < 1.1
end

@testset "pullback" begin
    (y, total), back = pullback(x -> (x, sum(x)), [1.0, 2.0])
    Δ = [10.0, 20.0]
    @test (y, total) == ([1, 2], 3)
    @test back((Δ, 1.0)) == ([11, 21],) == back((Δ, 1.0))
    @test Δ == [10, 20] && back((Δ, nothing))[1] !== Δ
    @test_throws DimensionMismatch back(([1.0], 1.0))

    y, back = pullback(x -> Dict(:layer => Scaled(x^2), :count => 3), 3.0)
    @test y == Dict(:layer => Scaled(9.0), :count => 3) && back(Dict(:layer => (factor = 2.0,))) == (12.0,)

    x = [1.0, 2.0]
    y, back = pullback(x -> exp.(x) .* DeviceRules.op.exp(x), x)
    z, again = pullback(DeviceRules.op.exp, x)
    x .= y .= z .= 0
    @test only(back([1.0, 1.0])) ≈ 2exp.([2, 4]) && only(again([1.0, 1.0])) ≈ exp.([1, 2])
end

# The rule is wrong on purpose, so that its use shows.
halved(x) = x / 2
DeviceRules.rrule(::typeof(halved), x) = halved(x), Δ -> (DeviceRules.NoTangent(), 7Δ)

scaled(x, factor, back) = x .* factor
DeviceRules.rrule(::typeof(scaled), x, factor, back) = x .* factor, back

@testset "byrule" begin
    @test gradient(x -> sum(byrule(halved, x)), [1.0]) == ([7.0],) == gradient(x -> sum(byrule.(halved, x)), [1.0])
    @test_throws "has no `rrule`" gradient(x -> byrule(sin, x), 1.0)

    through(back) = only(gradient(x -> sum(byrule(scaled, x, 5.0, back)), [1.0, 2.0]))
    none = DeviceRules.NoTangent()
    @test through(Δ -> (none, 5Δ, none, none)) == [5, 5] == through(Δ -> (none, reshape(5Δ, 2, 1), none, none))
    @test_throws "one cotangent for each" through(Δ -> (5Δ, 3.0, none))
    @test_throws "gave size (1, 2)" through(Δ -> (none, 5Δ', none, none))
    @test_throws "gave size ()" through(Δ -> (none, DeviceRules.@thunk(5.0), none, none))
    @test_throws "one cotangent for each" gradient(x -> sum(byrule.(scaled, x, 5.0, Δ -> (5Δ, 3.0, none))), [1.0])
end

@testset "errors" begin
    x = [1.0, 2.0]
    @test_throws "needs a real number" gradient(identity, x)
    @test_throws "no argument holds floating" gradient(sum, [1, 2])
    @test_throws "would drop its gradient" gradient(x -> sum(zeros(2) .= x), x)
    leaked = Ref{Any}()
    gradient(x -> (leaked[] = x; sum(x)), x)
    @test_throws "outlived" sum(leaked[])
    @test gradient(x -> (global hidden = sum(x); sum(y -> y * hidden, x)), x) == ([6, 6],)
    calls = Ref(0)
    @test_throws "side effects" gradient(x -> (global hidden = sum(x); sum(y -> y * hidden * (calls[] += 1), x)), x)
end

@testset "a constant that is overwritten after use" begin
    function loss(x)
        scratch, rows, total = zeros(1, 2), [1], 0.0
        for k in (1, 2, 4)
            scratch .= k
            rows .= 1 + k ÷ 4
            total += sum(scratch * x) + sum(scratch .* x') + 10 * sum(x[rows])
        end
        return total
    end
    @test gradient(loss, [1.0, -2.0]) == ([34.0, 24.0],)
end
