# DeviceRules against Zygote, on Float32 Arrays.
#
#     julia --project=ENVIRONMENT benchmarks/julia.jl
#
# Zygote comes from ENVIRONMENT. Without it, only DeviceRules is timed.

const LOAD = joinpath(dirname(@__DIR__), "rules", "load.jl")
include(LOAD)

import DeviceRules
using LinearAlgebra, Printf, Random

const PACKAGES = filter(name -> Base.find_package(name) !== nothing, ["DeviceRules", "Zygote"])
const GRADIENTS = [Base.require(Main, Symbol(name)).gradient for name in PACKAGES]

loss(x) = sum(abs2, x) - tr(x)

struct Dense{W,B,F}
    weight::W
    bias::B
    activation::F
end
(layer::Dense)(x) = layer.activation.(layer.weight * x .+ layer.bias)

relu(x) = max(x, zero(x))

"A perceptron of 784, 256, 256 and 10 units, and its cross-entropy on each of four batches of 128."
function perceptron(activation)
    dense(inputs, outputs, f) = Dense(randn(Float32, outputs, inputs) / sqrt(1f0 * inputs), zeros(Float32, outputs), f)
    batches = [(randn(Float32, 784, 128), Float32.(rand(1:10, 1, 128) .== 1:10)) for _ in 1:4]
    function entropy(model, (x, labels))
        logits = model[3](model[2](model[1](x)))
        return sum(labels .* (log.(sum(exp.(logits); dims = 1)) .- logits)) / 128
    end
    model = (dense(784, 256, activation), dense(256, 256, activation), dense(256, 10, identity))
    return [model -> entropy(model, batch) for batch in batches], model
end

function step!(gradient::G, losses, model) where {G}
    for (layer, g) in zip(model, only(gradient(rand(losses), model)))
        layer.weight .-= 1f-4 .* g.weight
        layer.bias .-= 1f-4 .* g.bias
    end
end

function recurrence(x)
    y = similar(x)
    y[1] = x[1]
    for i in 2:length(x)
        y[i] = y[i-1] / 2 + x[i]^2
    end
    return sum(y)
end

batched(run::F, batch) where {F} = @elapsed(foreach(_ -> run(), 1:batch)) / batch

"Seconds per call of each: the median of 31 batches, taken in turns. Collections that fall in a batch count."
function steady(runs, batch)
    foreach(run -> run(), runs)
    times = [batched(run, batch) for run in runs, _ in 1:31]
    return [sort(row)[16] for row in eachrow(times)]
end

"Seconds to load `package` and take the first gradient, in a fresh process: the median of three."
function startup(package)
    script = """
        include($(repr(LOAD)))
        start = time()
        using $package, LinearAlgebra
        gradient(x -> sum(abs2, x) - tr(x), ones(Float32, 2, 2))
        print(time() - start)"""
    command = `$(Base.julia_cmd()) --startup-file=no --project=$(Base.active_project()) -e $script`
    return sort([parse(Float64, read(command, String)) for _ in 1:3])[2]
end

function report(label, times, unit, scale)
    @printf("%-26s", label)
    foreach(time -> @printf("%11.2f %-2s", time * scale, unit), times)
    length(times) == 2 && @printf("%9.2fx", times[2] / times[1])
    println()
end

Random.seed!(1)
println("Julia $VERSION on $(Sys.cpu_info()[1].model), $(Sys.CPU_THREADS) threads")
println(" "^26, join(lpad.(PACKAGES, 14)), length(PACKAGES) == 2 ? "  speed-up" : "")
for (n, batch, unit, scale) in ((2, 20_000, "µs", 1e6), (1024, 20, "ms", 1e3))
    x = rand(Float32, n, n)
    all(gradient -> gradient(loss, x)[1] ≈ 2x - I, GRADIENTS) || error("a gradient is wrong")
    report("$n x $n", steady([() -> gradient(loss, x) for gradient in GRADIENTS], batch), unit, scale)
end
for activation in (relu, tanh)
    losses, model = perceptron(activation)
    found = [gradient(losses[1], model)[1][1].weight for gradient in GRADIENTS]
    first(found) ≈ last(found) || error("the gradients differ")
    times = steady([() -> step!(gradient, losses, model) for gradient in GRADIENTS], 10)
    report("MLP step, $activation", times, "ms", 1e3)
end
report("load and first gradient", map(startup, PACKAGES), "s", 1)

println("\nScalar writes, which Zygote refuses")
for n in (10_000, 100_000, 1_000_000)
    x = rand(Float32, n)
    DeviceRules.gradient(recurrence, x)[1][1:n-30] ≈ [2; 4x[2:n-30]] || error("the gradient is wrong")
    runs = sort([@timed(DeviceRules.gradient(recurrence, x)) for _ in 1:3]; by = run -> run.time)
    (; time, gctime, bytes) = runs[2]
    @printf("%-26d%11.0f ms, of which %.0f ms collect garbage; %.0f MB\n", n, time * 1e3, gctime * 1e3, bytes / 1e6)
end
