# Ordinary Julia functions for the tests. Scalar loops show that Julia itself runs them.

import DeviceRules: rrule, NoTangent, ZeroTangent, @thunk

rowsquares(x; scale = 1) = [scale * sum(x[i, j]^2 for j in axes(x, 2)) for i in axes(x, 1)]
rrule(::typeof(rowsquares), x; scale = 1) =
    rowsquares(x; scale), Δ -> (NoTangent(), @thunk(2scale .* Δ .* x))

power(x, n::Int, c) = c .* x .^ n
rrule(::typeof(power), x, n, c) =
    power(x, n, c), Δ -> (NoTangent(), Δ .* conj.(c .* n .* x .^ (n - 1)), NoTangent(), sum(Δ .* conj.(x .^ n)))

dense(x::Matrix{Float64}) = 3x
rrule(::typeof(dense), x::Matrix{Float64}) = 3x, Δ -> (NoTangent(), 3Δ)

several(x) = (sin.(x), length(x), sum(x))
rrule(::typeof(several), x) = several(x), Δ -> (NoTangent(), Δ[1] .* cos.(x) .+ Δ[3])

function noisy(x) end
function rrule(::typeof(noisy), x)
    noise = rand(length(x))
    return noise .* x, Δ -> (NoTangent(), noise .* Δ)
end

same(x) = x
rrule(::typeof(same), x) = x, Δ -> (NoTangent(), Δ)

flat(x, y) = sum(y)
rrule(::typeof(flat), x, y) = sum(y), Δ -> (NoTangent(), ZeroTangent(), fill(Δ, size(y)))

misshapen(x) = sum(x)
rrule(::typeof(misshapen), x) = sum(x), Δ -> (NoTangent(), Δ)

short(x) = sum(x)
rrule(::typeof(short), x) = sum(x), Δ -> (fill(Δ, size(x)),)

ruleless(x) = sum(x)
throwing(x) = error("no luck with $(length(x)) éléments")
overwrite(x) = (x[1] = 0; x)
chatty(x) = (println("tuple 2 none none"); flush(stdout); x + 1)
address(x) = UInt64(pointer(x))
const KEPT = [1.0 2.0 3.0; 4.0 5.0 6.0]
kept() = KEPT
pullbacks(x) = length(parentmodule(typeof(x)).PULLBACKS)
spin(marker) = (touch(marker); while true end)
abandon() = (run(`sleep 600`; wait = false); exit(3))
