# The tape calls dynamically, and Julia saves such calls with a package only if each is named to it.

function precompiled(f, args...)
    precompile(f, map(Core.Typeof, args))
    return f(args...)
end

"Compile the steps of a first gradient in precision `T`. DeviceRules calls this while it precompiles."
function warm(T::Type)
    x, Δ = ones(T, 2, 2), one(T)
    _, back = precompiled(pullback, x -> sum(abs2, x) - tr(x), x)
    precompiled(back, Δ)
    precompiled(fusedsum, abs2, variable(x), x, :)
    precompiled(rrule, op.trace, x)
    precompiled(zerotangent, Like(x))
    precompiled(projected, Δ, Δ)
    precompiled(likeof, x)
    precompiled(likeof, Δ)
    for (f, word) in ((+) => op.add, (-) => op.subtract)
        precompiled(f, TracedReal{T}(Δ), TracedReal{T}(Δ))
        precompiled(rrule, word, Δ, Δ)
    end
    for record in back.tape.records[2:end], result in precompiled(record.pullback, Δ)
        result isa InplaceableThunk ? precompiled(result.add!, copy(x)) : precompiled(unthunk, result)
    end
end
