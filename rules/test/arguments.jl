# Structs, closures and dictionaries as arguments. Their gradients have Zygote's shapes.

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
