import DifferentiationInterface as DI

@testset "DifferentiationInterface" begin
    backend = DI.AutoChainRules(DeviceRules.ruleconfig())
    manual = read(joinpath(@__DIR__, "..", "..", "..", "docs", "julia.md"), String)
    @test include_string(Module(), match(r"```julia\n(using DifferentiationInterface.*?)```"s, manual)[1]) == [2, 4]
    x = Survey.V
    rigid(x, data::Matrix{Float64}) = (y = copy(x); y[1] = 0; s(data * y))
    data = copy(Survey.CONSTANT)
    f(x) = rigid(x, data)
    @test DI.gradient(f, backend, x) ≈ numeric_gradient(f, x)
    @test DI.gradient((x, a) -> a * s(x), backend, x, DI.Constant(3.0)) ≈ 6x
    @test DI.jacobian(x -> x .^ 2, backend, x) ≈ Diagonal(2x)
    @test DI.derivative(t -> sin(2t), backend, 0.3) ≈ 2cos(0.6)
    @test DI.hessian(x -> sum(x .^ 3), backend, x) ≈ Diagonal(6x)
    found = DI.gradient(x -> tr(x * x), backend, single(Survey.X))
    @test found isa DeviceArray && Array(found) ≈ 2Survey.X'
end
