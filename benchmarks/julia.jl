# DeviceRules against Zygote on the gradient of sum(abs2, x) - tr(x), for a Float32 Array.
#
#     julia --project=ENVIRONMENT benchmarks/julia.jl
#
# Zygote comes from ENVIRONMENT. Without it, only DeviceRules is timed.

const LOAD = joinpath(dirname(@__DIR__), "rules", "load.jl")
include(LOAD)

import DeviceRules
using LinearAlgebra, Printf

const PACKAGES = filter(name -> Base.find_package(name) !== nothing, ["DeviceRules", "Zygote"])
const GRADIENTS = [Base.require(Main, Symbol(name)).gradient for name in PACKAGES]

loss(x) = sum(abs2, x) - tr(x)

"Seconds per call: the median of 31 batches. Collections that fall in a batch count."
function steady(gradient::G, x, batch) where {G}
    gradient(loss, x)[1] ≈ 2x - I || error("the gradient is wrong")
    times = [@elapsed(foreach(_ -> gradient(loss, x), 1:batch)) / batch for _ in 1:31]
    return sort(times)[16]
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

println("Julia $VERSION on $(Sys.cpu_info()[1].model), $(Sys.CPU_THREADS) threads")
println(" "^26, join(lpad.(PACKAGES, 14)), length(PACKAGES) == 2 ? "  speed-up" : "")
for (n, batch, unit, scale) in ((2, 2000, "µs", 1e6), (1024, 20, "ms", 1e3))
    x = rand(Float32, n, n)
    report("$n x $n", [steady(gradient, x, batch) for gradient in GRADIENTS], unit, scale)
end
report("load and first gradient", map(startup, PACKAGES), "s", 1)
