# Structs, closures and dictionaries as arguments. Their gradients have Zygote's shapes.

using Random

struct Layer{W,B,F}
    weight::W
    bias::B
    activation::F
end
(layer::Layer)(x) = layer.activation.(layer.weight * x .+ layer.bias)

struct Bounded{T<:Real}
    scale::T
    values::AbstractVector{T}
    spare::Union{Nothing,T}
    Bounded(scale::T, values) where {T} = new{T}(2scale, values, nothing)
end

mutable struct Cell
    weight
    state
end

struct Rigid
    weight::Vector{Float64}
end

@testset "a model on the strict array" begin
    w, b, x = [0.9 -0.4; 0.2 1.1], [0.3, -0.2], [0.5 1.0; 2.0 -1.0]
    loss(layers, x) = sum(abs2, foldl((h, layer) -> layer(h), layers; init = x))
    (first, second), _ = gradient(loss, (Layer(Strict(w), Strict(b), tanh), Layer(Strict(w), false, identity)), Strict(x))
    @test keys(first) == (:weight, :bias, :activation) && first.weight isa Strict
    @test first.activation === second.bias === nothing
    @test agrees(first.weight, numeric_gradient(v -> loss((Layer(v, b, tanh), Layer(w, false, identity)), x), w))
    @test agrees(second.weight, numeric_gradient(v -> loss((Layer(w, b, tanh), Layer(v, false, identity)), x), w))
end

@testset "a constructor does not run again" begin
    found = withgradient(p -> p.scale * sum(p.values), Bounded(1.5, [1.0, 2.0]))
    @test found == (val = 9.0, grad = ((scale = 3.0, values = [3.0, 3.0], spare = nothing),))
end

@testset "closures, dictionaries and vectors of structs" begin
    line(a, b) = x -> a * x + b
    @test gradient(f -> f(3), line(2.0, 1.0)) == ((a = 3.0, b = 1.0),)
    @test gradient(fs -> sum(f -> f(2)^2, fs), [line(1.0, 0.0)]) == ([(a = 8.0, b = 4.0)],)
    @test gradient(p -> p[:a] * sum(p[:b]), Dict(:a => 2.0, :b => [1.0, 2.0], :n => 3)) ==
          (Dict(:a => 3.0, :b => [2.0, 2.0], :n => nothing),)
    table = Dict(k => float(k) for k in 1:200)
    foreach(k -> delete!(table, k), 1:180)
    weighed(table) = sum(k * x for (k, x) in enumerate(values(table)))
    @test withgradient(weighed, table).val == weighed(table)
end

@testset "a mutable argument" begin
    cell = Cell(3.0, [1.0, 2.0])
    (g, same), = gradient(((a, b),) -> (a.state = a.weight * a.state; sum(b.state)), (cell, cell))
    @test g == same == (weight = 3.0, state = [3.0, 3.0])
    @test cell.state == [3, 6] && cell.state isa Vector{Float64} && cell.weight === 3.0
    table = Dict(:a => 2.0, :b => 1.0)
    gradient(p -> (delete!(p, :b); p[:c] = p[:a]^2), table)
    @test table == Dict(:a => 2.0, :c => 4.0)
    cell.state = cell
    @test_throws "contains itself" gradient(c -> c.weight, cell)
end

@testset "what a traced value cannot enter" begin
    rigid(x::Vector{Float64}) = sum(x)
    @test_throws "its field `weight` is a Vector{Float64}; give each" gradient(p -> sum(p.weight), Rigid([1.0]))
    @test_throws "write `AbstractVector`" gradient(rigid, [1.0])
    @test_throws "`zeros(eltype(x), n)`" gradient(x -> sum(setindex!(zeros(2), x[1], 1)), [1.0])
end

energy(x::Vector) = sum(abs2, x)
energy(x) = sum(x)
ramp(t::Float64) = max(t, 0)
ramp(t) = t
fast(x::Vector{Float64}) = dot(x, x)
fast(x) = sum(abs2, x)
byparameter(x::AbstractVector{T}) where {T} = T == Float64 ? s(x) : sum(x)
const SCALES, TURNS = [1.0, 3.0], [0]

@testset "a test of type that a traced value fails: $text" for (text, f) in @cases begin
    x isa Vector ? s(x) : sum(x)
    sum(t -> t isa Float64 ? t^2 : t, x)
    typeof(x[2]) == Float64 ? s(x) : sum(x)
    eltype(x) <: Float64 ? s(x) : sum(x)
    byparameter(x)
    (y = similar(x); y .= x .* SCALES; energy(y))
    sum(hessian(energy, x))
end
    @test_throws "another branch" gradient(f, [1.0, 2.0])
end

@testset "other tests of type" begin
    x = [1.0, 2.0]
    @test_throws "another branch" gradient(D -> D isa Diagonal ? s(D) : sum(D), Diagonal(x))
    @test_throws "another branch" gradient(v -> v isa Strict ? s(v) : sum(v), Strict(x))
    layers = [Layer([-2.0;;], 0, ramp), Layer([3.0;;], 0, identity)]
    @test_throws "another branch" gradient(layers -> sum(layers[2](layers[1]([1]))), layers)
    ramped(v) = sum(ramp, v)
    @test gradient(ramped, x) == ([1, 1],)
    @test_throws "another branch" gradient(ramped, -x)
end

@testset "where both branches agree, the function's effects happen once" begin
    x, calls, random, batches = [1.0, 2.0], Ref(0), copy(Random.default_rng()), Iterators.Stateful(1:9)
    @test gradient(v -> rand() * fast(v), x) == (rand(random) * 2x,) && rand() == rand(random)
    @test gradient(v -> (calls[] += 1; fast(v)), x) == (2x,) && calls[] == 1
    @test gradient(v -> (TURNS[1] += 1; fast(v)), x) == (2x,) && TURNS == [1]
    @test gradient(v -> first(batches) * fast(v), x) == (2x,) && first(batches) == 2
    @test gradient(v -> fast(v) + time_ns(), x) == (2x,)
    @test_logs (:info, "once") gradient(v -> (@info "once"; fast(v)), x)
    mktempdir() do folder
        @test gradient(v -> (mkdir(joinpath(folder, string(length(readdir(folder))))); fast(v)), x) == (2x,)
        @test readdir(folder) == ["0"]
    end
end
