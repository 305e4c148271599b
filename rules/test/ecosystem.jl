# The tests against the real ChainRulesCore, Zygote and a GPU array package, taken from ENVIRONMENT.
#
#     julia --project=ENVIRONMENT rules/test/ecosystem.jl [JLArrays | CUDA | Metal]

const ARRAYS = Dict("JLArrays" => :JLArray, "CUDA" => :CuArray, "Metal" => :MtlArray)
const BACKEND = get(ARGS, 1, "JLArrays")
haskey(ARRAYS, BACKEND) || error("choose one of $(join(sort(collect(keys(ARRAYS))), ", ")), not $BACKEND")

let absent = filter(name -> Base.find_package(name) === nothing, ["ChainRulesCore", "Zygote", BACKEND])
    if !isempty(absent)
        println("Skipped: the active environment lacks ", join(absent, ", "), ".")
        exit(0)
    end
end

import ChainRulesCore as CRC
import Zygote
using LinearAlgebra
const Backend = Base.require(Main, Symbol(BACKEND))
const DeviceArray = getglobal(Backend, ARRAYS[BACKEND])
Backend.allowscalar(false)

"The methods that Zygote would use for an `Array`, which loading DeviceRules must not change."
function host_methods()
    x = Matrix{Float32}
    calls = [(tr, x), (maximum, x), (repeat, x), (getindex, x, Vector{Int}), (norm, x, Int), (Symmetric, x, Symbol)]
    return map(calls) do (f, types...)
        signature = (Core.Typeof(f), types...)
        return which(CRC.rrule, signature), which(Zygote._pullback, (Zygote.Context, signature...))
    end
end
const HOST_METHODS = host_methods()

push!(ARGS, "--full")
include("setup.jl")
using DeviceRules: op
using DeviceRulesCore: holdstraced

println("Julia $VERSION, ", join(("$m $(pkgversion(m))" for m in (CRC, Zygote, Zygote.ChainRules, Backend)), ", "))

# Count the elements that come back from the device. A reduction to a number reads one.
const DOWNLOADED = Ref(0)
for T in (Float32, Int, Bool)
    general = Tuple{Array{T},Integer,DeviceArray{T},Integer,Integer}
    @eval function Base.copyto!(host::Array{$T}, at::Int, device::DeviceArray{$T}, from::Int, count::Int)
        DOWNLOADED[] = max(DOWNLOADED[], count)
        return invoke(copyto!, $general, host, at, device, from, count)
    end
end

"The result of `f()`, and the size of the largest copy to the host that it made."
function watched(f)
    DOWNLOADED[], FACTORISED[] = 0, false
    return f(), FACTORISED[] ? 0 : DOWNLOADED[]
end

upload(x) = DeviceArray(x)

# JLArrays has no LAPACK, where a real device has its own. What that returns, such as pivots, may be read.
const FACTORISED = Ref(false)
function DeviceRules.DeviceRulesCore.routine(f, xs::DeviceArray...)
    FACTORISED[] = true
    return BACKEND == "JLArrays" ? upload(Array(f(map(Array, xs)...))) : f(xs...)
end
single(x) = upload(convert.(eltype(x) <: Real ? Float32 : ComplexF32, x))

cube(x) = x .^ 3
CRC.rrule(::typeof(cube), x) = cube(x), Δ -> (CRC.NoTangent(), CRC.@thunk(7 .* Δ))  # wrong, so as to be recognised

applytwice(f, x) = f(f(x))
function CRC.rrule(config::CRC.RuleConfig{>:CRC.HasReverseMode}, ::typeof(applytwice), f, x)
    y, first_back = CRC.rrule_via_ad(config, f, x)
    z, second_back = CRC.rrule_via_ad(config, f, y)
    function twice_pullback(Δ)
        df, dy = second_back(Δ)
        dg, dx = first_back(dy)
        return CRC.NoTangent(), df + dg, dx
    end
    return z, twice_pullback
end

function needs(name)
    found = Base.find_package(name) !== nothing
    found || println("Skipped in part: the active environment lacks $name.")
    return found
end

@elementwise function softsign(x)
    Ω = x / (1 + abs(x))
    1 / (1 + abs(x))^2
end

@testset verbose = true "ecosystem" begin
    @testset "the watch sees a download" begin
        @test watched(() -> Array(upload(ones(Float32, 3))))[2] == 3
    end

    @testset "survey with $name" for (name, differentiate) in ("gradient" => gradient, "Zygote" => Zygote.gradient)
        report = test_gradient(; upload) do f, x
            x isa DeviceArray && !holdstraced(f) || return differentiate(f, x)
            (g,), downloaded = watched(() -> differentiate(f, x))
            # Zygote may wrap a device array, as in the gradient of `sum(x')`.
            g isa DeviceArray || name == "Zygote" || error("the gradient is a $(typeof(g))")
            downloaded <= 1 || error("$downloaded elements went to the host")
            return (g,)
        end
        println(name, ": ", passed(report), " of ", length(report.findings))
        passed(report) == length(report.findings) || println(report)
        # Our rules give Zygote the expressions. The programs after them show its own limits.
        required = name == "Zygote" ? report.findings[eachindex(Survey.EXPRESSIONS)] : report.findings
        @test all(finding -> finding.verdict === :passed, required)
    end

    @testset "Zygote on an Array is unchanged" begin
        @test host_methods() == HOST_METHODS
        @test Zygote.gradient(maximum, [2.0, 2.0])[1] == [1, 0]
    end

    @testset "the manual's example" begin
        manual = read(joinpath(@__DIR__, "..", "..", "docs", "julia.md"), String)
        example = match(r"```julia\n(using Zygote.*?)```"s, manual)[1]
        example = replace(example, "JLArrays" => BACKEND, "JLArray" => ARRAYS[BACKEND])
        @test include_string(Module(), example) == [2 6; 4 8]
    end

    @testset "Zygote beyond the survey" begin
        x = Survey.X
        for f in (x -> norm(x[:, 1]', 3), x -> sum(abs2, Hermitian(x, :L) * x), x -> sum(findmin(x; dims = 2)[1]),
            x -> sum(abs2, view(x, 2:3, [4, 4, 1])), x -> minimum(abs2, x) + mapreduce(sin, +, x; init = 1f0))
            @test Array(Zygote.gradient(f, single(x))[1]) ≈ numeric_gradient(f, x)
        end
        captured(a, x) = maximum(y -> a * y, x)
        @test_throws "would be lost" Zygote.gradient(captured, 2f0, single(x))
        @test gradient(captured, 2f0, single(x))[1] ≈ maximum(x)
        @test Zygote.gradient(p -> norm(single(x), p), 2f0)[1] ≈ numeric_gradient(p -> norm(x, p), 2.0)
        z = [1.0 + 2im, -0.5im]
        picked(z) = sum(abs2, z[[1, 1, 2]])
        @test Array(Zygote.gradient(picked, single(z))[1]) ≈ numeric_gradient(picked, z)
    end

    @testset "our rules as ChainRulesCore's" begin
        x = single(Survey.X)
        _, back = CRC.rrule(tr, x)
        @test back(2f0)[2] isa DeviceArray && Array(back(2f0)[2]) == 2I
        @test Array(Zygote.gradient(x -> sum(softsign(x)), x)[1]) ≈ 1 ./ (1 .+ abs.(Survey.X)) .^ 2
        @test CRC.frule((CRC.NoTangent(), 2.0), op.sin, 0.3) == (sin(0.3), 2cos(0.3))
    end

    @testset "other packages' rules under byrule" begin
        x = single(Survey.V)
        @test Array(gradient(x -> sum(byrule(cube, x)) + sum(x), x)[1]) == fill(8, 4)
        @test gradient(x -> byrule(det, x), Survey.X)[1] ≈ numeric_gradient(det, Survey.X)
        expected = numeric_gradient(x -> sum(sinc.(2 .* x)), Survey.V)
        @test Array(gradient(x -> sum(byrule.(sinc, 2 .* x)), x)[1]) ≈ expected
    end

    @testset "rules that call back" begin
        x = Survey.V
        twice(a, x) = sum(byrule(applytwice, y -> a .* sin.(y), x))
        @test gradient(twice, 0.7, x)[1] ≈ numeric_gradient(a -> twice(a, x), 0.7)
        @test gradient(twice, 0.7, x)[2] ≈ numeric_gradient(x -> twice(0.7, x), x)
        @test gradient(a -> byrule(sum, y -> sin(a * y), x), 0.7)[1] ≈ sum(x .* cos.(0.7x))
        @test hessian(a -> twice(a, x), 0.7) ≈ slope(t -> gradient(twice, 0.7 + t, x)[1])
        _, back = CRC.rrule_via_ad(DeviceRules.ruleconfig(), p -> p.a * p.b[1], (a = 2.0, b = (3.0, 1)))
        @test back(1.0)[2] isa CRC.Tangent && back(1.0)[2].a == 3 && back(1.0)[2].b[1] == 2
    end

    needs("DifferentiationInterface") && include("ecosystem/interface.jl")
    needs("SpecialFunctions") && include("ecosystem/special.jl")

    @testset "the shim means what ChainRulesCore means" begin
        DR = DeviceRules
        for (x, dx) in ((1f0, 2.0 + 3im), (1, 2.5), (1f0im, 2.0), (ones(Float32, 2), [1.0im + 1; 2.0;;]))
            @test DR.ProjectTo(x)(dx) == CRC.ProjectTo(x)(dx)
            @test typeof(DR.ProjectTo(x)(dx)) == typeof(CRC.ProjectTo(x)(dx))
        end
        zeros(M) = (M.NoTangent(), M.ZeroTangent())
        for f in (+, -, *), i in 1:2, j in 1:2
            @test nameof(typeof(f(zeros(DR)[i], zeros(DR)[j]))) == nameof(typeof(f(zeros(CRC)[i], zeros(CRC)[j])))
        end
    end
end
