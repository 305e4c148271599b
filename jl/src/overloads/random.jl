# Random numbers of a traced type are constants, and the very ones that the plain type would get.

Random.rand(rng::AbstractRNG, ::Random.SamplerTrivial{Random.CloseOpen01{C}}) where {C<:Carrier} =
    C(rand(rng, plaintype(C)))
for f in (:randn, :randexp)
    @eval Random.$f(rng::AbstractRNG, ::Type{C}) where {C<:Carrier} = C($f(rng, plaintype(C)))
end

# An array is filled at once, from another stream than that of its elements one by one.
plainblank(x::TracedArray) = similar(Like(x))
plainblank(x::Array) = similar(x, plaintype(eltype(x)))

let Filled = Union{TracedArray,Array{<:TracedNumber}}
    for draw! in (rand!, randn!, randexp!)
        claim(x -> x .= draw!(plainblank(x)), draw!, (Filled,))
        claim((rng, x) -> x .= draw!(rng, plainblank(x)), draw!, (AbstractRNG, Filled))
    end
    claim(rand!, (AbstractRNG, Filled, Type{<:TracedNumber})) do rng, x, T
        x .= rand!(rng, plainblank(x), plaintype(T))
    end
end
