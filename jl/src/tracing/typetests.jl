# `x isa Vector`, or a method for `Float64` beside a general one, takes another branch for a traced value. That is
# often harmless. So a function that has such a test, and no effects, also runs plain, and is refused if it differs.

"A function to call with the result of the traced call, which must come next."
Base.@nospecializeinfer function secondopinion(reach::Reach, @nospecialize(f), @nospecialize(args))
    parts = known(f, reach)
    iscopyable = !any(part -> part isa Union{IO,Task,AbstractChannel,Ptr}, nearby(Any[args]))
    (reach.acts || !iscopyable || any(part -> canchange(part, reach), parts)) && return identity
    arrays = reach.writes ? filter(part -> part isa AbstractArray{<:Number}, parts) : []
    prints, random = map(fingerprint, arrays), copy(Random.default_rng())
    plain = attempt(() -> deepcopy(first(walked(Exit(valueof), args))))
    return function (traced)
        plain !== nothing && map(fingerprint, arrays) == prints || return
        after = copy(Random.default_rng())
        copy!(Random.default_rng(), random)
        alone = attempt(() -> f(plain...))
        copy!(Random.default_rng(), after)
        alone === nothing || isalike(alone, traced) || throw(ArgumentError(
            "the function takes another branch for a traced value; in `isa` and in signatures, write " *
            "`AbstractVector` for `Vector`, `AbstractMatrix` for `Matrix`, and `AbstractFloat` for `Float64`"))
    end
end

"Whether a call could change `x` unnoticed."
canchange(@nospecialize(x), reach::Reach) = x isa Union{IO,Task,AbstractRNG} ||
    (ismutable(x) && !(x isa Union{Opaque,AbstractArray{<:Number}}) && (reach.writes || !(x isa DenseArray)))

"The result of `call`, or nothing if it throws. A device may lack a function that its traced arrays have."
function attempt(@nospecialize(call))
    try
        return call()
    catch problem
        return problem isa InterruptException ? rethrow() : nothing
    end
end

# Wide enough for single precision somewhere inside, and for a sum that cancels.
isalike(a, b) = true
isalike(a::Union{Tuple,NamedTuple}, b::Union{Tuple,NamedTuple}) = length(a) == length(b) && all(map(isalike, a, b))
function isalike(a::Union{Number,AbstractArray{<:Number}}, b::Union{Number,AbstractArray{<:Number}})
    x, y = primal(a), primal(b)
    ε = max(eps(Float32), eps(float(real(eltype(x)))))
    return size(x) == size(y) && !(sum(abs2, x .- y) > 16ε * max(sum(abs2, x), 1))
end
