# Derivatives of derivatives. The other files take the second derivatives of their own cases.

using DeviceRules: op
using DeviceRulesCore: registry

derivative(f, x) = only(gradient(f, x))
derivative(f, x, order) = order == 0 ? f(x) : derivative(y -> derivative(f, y, order - 1), x)

@testset "high orders" begin
    @test derivative(x -> x^6, 2.0, 5) == 1440
    @test derivative(x -> exp(2x), 0.3, 6) ≈ 64exp(0.6)
    on_device(t) = sum(sin.(t .* Strict([1.0, 2.0])))
    @test derivative(on_device, 0.3, 4) ≈ sin(0.3) + 16sin(0.6)
    @test derivative(t -> logdet(t .* Strict([2.0 1.0; 0.5 3.0])), 1.5, 3) ≈ 4 / 1.5^3
    @test derivative(t -> tr(sqrt(t .* [1.0 0.0; 0.0 1.0])), 1.0, 4) ≈ -15 / 8
end

@testset "each call sees only its own arguments" begin
    @test derivative(x -> x * derivative(y -> x + y, 1.0), 1.0) == 1
    @test derivative(x -> x * derivative(y -> x * y, x), 3.0) == 6
    @test derivative(x -> derivative(y -> derivative(z -> x * y * z, 1.0), 1.0), 1.0) == 1
    @test derivative(x -> sum(derivative(y -> sum(x .* y .^ 2), x)), [1.0, 2.0]) == [4, 8]
    @test derivative(x -> withgradient(y -> x^2, 1.0).val, 3.0) == 6
    @test derivative(x -> x * sum(derivative(s, [1.0, 2.0])::Vector{Float64}), 1.0) == 6
    @test derivative(x -> sum(y -> derivative(z -> z^3 * y, y), x), [1.0, 2.0]) == [9, 36]
    @test derivative(x -> (y = copy(x); gradient(z -> sum(y .*= z), 2.0); s(y)), [1.0, 2.0]) == [8, 16]
    @test derivative(w -> s(derivative(p -> sum(p.a .* p.b .^ 2), (a = w, b = w)).b), [1.0]) == [16]
end

@testset "a pullback is linear in its cotangent" begin
    x, v = Strict(WIDE), Strict(direction(WIDE))
    f(x) = sum(abs2, tanh.(x * x'); dims = 1)
    y, back = pullback(f, x)
    @test agrees(derivative(Δ -> dot(only(back(Δ)), v), zero(y)), slope(t -> f(WIDE + t * host(v))))
end

@testset "jacobian" begin
    f(x, a, n) = sin.(x * x') .* a .^ n
    by_x, by_a, by_n = jacobian(f, Strict(WIDE), 1.5, 2)
    @test by_x isa Strict{Float64,2} && by_a isa Strict{Float64,1} && by_n === nothing
    @test agrees(by_x, stack(i -> vec(slope(t -> f(WIDE + t * (LinearIndices(WIDE) .== i), 1.5, 2))), 1:6))
    @test agrees(by_a, vec(slope(t -> f(WIDE, 1.5 + t, 2))))
    @test jacobian(sum, Float32[1, 2]) == ([1 1],) && only(jacobian(sum, Float32[1, 2])) isa Matrix{Float32}
    @test jacobian(x -> sqrt.(x), [0.0, 4.0]) == ([Inf 0; 0 0.25],)
    @test jacobian(x -> [1.0, 2.0], [1.0]) == (zeros(2, 1),) && size(only(jacobian(x -> x[1:0], [1.0]))) == (0, 1)
    @test derivative(x -> sum(only(jacobian(y -> y .^ 3, x))), [1.0, 2.0]) == [6, 12]
    @test_throws "needs a real" jacobian(x -> x .* im, [1.0])
end

@testset "hessian" begin
    f(x) = sum(exp.(x) .* reverse(x)) + prod(x)
    x = [0.5, 0.0, -1.0]
    found = hessian(f, Strict(x))
    @test found isa Strict{Float64,2}
    @test agrees(found, stack(i -> slope(t -> derivative(f, x + t * (1:3 .== i))), 1:3))
    @test hessian(sin, 0.5) ≈ -sin(0.5) && hessian(sum, x) == zeros(3, 3)
    @test hessian(x -> sum(sqrt.(max.(x, 0))), [-1.0, 4.0]) == [0 0; 0 -1/32]
    @test hessian(x -> -prod(x), zeros(2)) == [0 -1; -1 0]
    @test_throws "needs a real" hessian(abs2, 1.0im)
end

@testset "a length's square has its curvature at zero: $text" for (text, f) in @cases begin
    norm(x)^2
    (2norm(x))^2 / 4
    (r = norm(x); r * r)
    sum(abs.(x) .^ 2)
    (a = abs.(x .* im) ./ 2; 4sum(abs2, a))
    sum(hypot.(x, 2x) .^ 2.0) / 5
    std([x; -x]; corrected = false)^2 * 2
end
    @test Array(hessian(f, Strict(zeros(2)))) ≈ 2I ≈ hessian(f, [0.0, 1.0])
end

@testset "and so has one in a user's function" begin
    @test hessian(x -> sum(y -> abs(y)^2, x), zeros(2)) == 2I && hessian(x -> sum(abs, x), zeros(2)) == zeros(2, 2)
    @test isnan(Array(hessian(x -> sum(y -> abs(y)^2, x), Strict(zeros(2))))[1])
end

@testset "the second derivative of $(sample.f)" for sample in sampled(registry(DeviceRules).samples, 24)
    for (i, x) in enumerate(sample.operands)
        x isa AbstractArray && eltype(x) <: Union{Float64,ComplexF64} || continue
        function f(x)
            send(y) = y isa Array && !(x isa Array || DeviceRules.DeviceRulesCore.isonhost(x)) ? Strict(y) : y
            return weighed(sample.f(setindex!(Any[send(y) for y in sample.operands], x, i)..., sample.statics...))
        end
        check(f, x; order = 2)
    end
end

@testset "nested dual numbers make no dynamic call, which a GPU could not" begin
    seed = DeviceRules.DeviceRulesCore.Seed{1,2}()
    code, _ = only(code_typed(x -> tanh(x)^2 / abs(cis(x) + x), (typeof(seed(seed(1f0))),)))
    iscall(line) = Meta.isexpr(line, :call) && line.args[1] isa GlobalRef
    callees = [getglobal(line.args[1].mod, line.args[1].name) for line in code.code if iscall(line)]
    @test !isempty(callees) && all(f -> f isa Core.Builtin, callees)
end
