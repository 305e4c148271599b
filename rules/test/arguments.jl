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
quick(x::Vector{Float64}) = dot(x, x)
quick(x) = sum(abs2, x)
const TURNS = Ref(0)

@testset "a test of type that a traced value fails" begin
    @test_throws "another branch" gradient(v -> v isa Vector ? s(v) : sum(v), [1.0, 2.0])
    @test_throws "another branch" gradient(v -> sum(t -> t isa Float64 ? t^2 : t, v), [0.0, 1.0])
    @test_throws "another branch" gradient(t -> typeof(t) == Float32 ? t^2 : t, 1f0)
    @test_throws "another branch" gradient(v -> eltype(v) == Float64 ? s(v) : sum(v), [1.0])
    @test_throws "another branch" gradient(D -> D isa Diagonal ? s(D) : sum(D), Diagonal([1.0, 2.0]))
    @test_throws "another branch" gradient(v -> v isa Strict ? s(v) : sum(v), Strict([1.0, 2.0]))
    @test_throws "another branch" gradient(l -> sum(l([1])), Layer([2.0;;], 0, t -> t isa Float64 ? t : -t))
    @test_throws "another branch" hessian(v -> 2energy(v), [1.0, 2.0])
    @test_throws "another branch" gradient(v -> 2energy(v), [1.0, 2.0])

    # Where both branches agree, the tries leave no trace.
    calls, random = Ref(0), copy(Random.default_rng())
    @test gradient(v -> (calls[] += 1; rand() * quick(v)), [1.0, 2.0]) == (rand(random) * [2, 4],) && calls[] == 1
    @test gradient(v -> (TURNS[] += 1; quick(v)), [1.0, 2.0]) == ([2, 4],) && TURNS[] == 1
    @test gradient(v -> quick(v) + time_ns(), [1.0, 2.0]) == ([2, 4],)
end
