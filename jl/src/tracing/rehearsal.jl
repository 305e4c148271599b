# `x isa Vector`, or a method for `Float64` beside a general one, takes another branch for a traced value. That is
# often harmless, so such a function is tried once both ways, on copies, and refused only if it then differs.

Base.@nospecializeinfer function rehearse(reach::Reach, @nospecialize(f), @nospecialize(args))
    # Two branches may meet at the point itself, as `t` and `t^2` do at 1.
    for shift in (isrepeatable(reach, f, args) ? (0, 1 // 64) : ())
        shifted = attempt(() -> first(walked(Shift(shift, nothing), args)))
        tried(call) = attempt(() -> call(deepcopy((f, shifted))...))
        alone = tried((g, xs) -> g(xs...))
        traced = tried((g, xs) -> first(recording(tuple, g, xs, false, reach)))
        (alone === nothing || traced === nothing || issame(alone, traced)) && continue
        issame(alone, tried((g, xs) -> g(xs...))) || break  # it reads a clock, or a device's random numbers
        throw(ArgumentError(
            "the function takes another branch for a traced value; in `isa` and in signatures, write " *
            "`AbstractVector` for `Vector`, `AbstractMatrix` for `Matrix`, and `AbstractFloat` for `Float64`"))
    end
    reach.discerns = false
end

"Whether a call on copies leaves no trace but what it prints."
function isrepeatable(reach::Reach, @nospecialize(f), @nospecialize(args))
    (reach.acts || knows(x -> x isa Union{IOStream,IOBuffer,Task}, (f, args), reach)) && return false
    changes(x) = x isa AbstractRNG || (reach.writes && ismutable(x) && !(x isa Opaque))
    return !knows(changes, nothing, reach)
end

"The result of `call`, or nothing if it throws, which the real call will then report."
function attempt(@nospecialize(call))
    random = copy(Random.default_rng())
    try
        return call()
    catch problem
        return problem isa InterruptException ? rethrow() : nothing
    finally
        copy!(Random.default_rng(), random)
    end
end

"Makes each float plain, and moves it a little."
mutable struct Shift <: Walk
    const by::Rational{Int}
    objects::Union{Nothing,Objects}
end

isleaf(::Shift, x) = x isa Union{Floating,AbstractArray{<:Floating}}
leaf((; by)::Shift, x) = (iszero(by) ? primal(x) : primal(x) .* (1 + by) .+ by, nothing)

"Whether two results agree up to rounding."
issame(a, b) = a isa Discrete ? isequal(a, b) : true
issame(a::Union{Tuple,NamedTuple}, b) = all(map(issame, a, b))
function issame(a::Union{Floating,AbstractArray{<:Floating}}, b)
    x, y, ε = primal(a), primal(b), eps(real(plaintype(eltype(a))))
    size(x) == size(y) && all(isfinite.(x) .== isfinite.(y)) || return false
    return !(sum(abs2, x .- y) > ε * max(sum(abs2, x), sqrt(ε)))  # a sum that cancels may be zero or not
end
