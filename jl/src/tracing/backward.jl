# The backward pass: it walks the tape, and adds each slot's cotangents up.

"The cotangent of each slot so far, or nothing. One that is not `Owned` may be shared, and is never written."
mutable struct Cotangents
    const values::Vector{Any}
    const inputs::Int
    const traced::Bool  # whether an outer tape may record this pass
end
function Cotangents(tape::Tape, traced::Bool)
    return Cotangents(fill!(Vector{Any}(undef, lastnode(tape).slot), nothing), tape.inputs, traced | tape.nested)
end

unowned(Δ) = Δ
unowned(Δ::Owned) = Δ.buffer

buffer(like::Like, x::Traced) = blank(like, tangenttype(like)) .= x
buffer(like::LikeNumber, x::TracedNumber) = element(op.cast, x, tangenttype(like))

"What nothing has reached is discarded, except in a gradient."
nothingness(cotangents::Cotangents, (; slot, like)::Target) =
    slot <= cotangents.inputs ? zero(tangenttype(like)) : -zero(tangenttype(like))

"The buffer of a slot, with its cotangent so far."
function buffer!(cotangents::Cotangents, to::Target)
    total, start = cotangents.values[to.slot], nothingness(cotangents, to)
    total isa Owned && return unowned(total)
    owned = cotangents.traced ? dynamic(tracedbuffer, to.like, total, start) :
            total === nothing ? Owned(fill!(similar(to.like, typeof(start)), start)) :
            dynamic(plainbuffer, to.like, total, start)
    cotangents.values[to.slot] = owned
    return unowned(owned)
end
plainbuffer(like::Like, total, start) = Owned(buffer(like, Broadcasted(+, (total, start))))
tracedbuffer(like::Like, total, start) = Owned(dynamic(buffer, like, lifted(something(total, start) .+ start)))

"Call `add!` with the buffer of a slot. The type of a plain one is known, which saves a dispatch."
@inline function addto!(add!::F, cotangents::Cotangents, to::Target) where {F}
    total, T = buffer!(cotangents, to), tangenttype(to.like)
    total isa Array{T,length(size(to.like))} && to.like.prototype isa Array ? add!(total) : dynamic(add!, total)
    return
end

"Whether `x` is of the very kind that `buffer!` would make."
isbuffer(cotangents::Cotangents, like::Like, x) =
    isfitted(like, x) && (x isa TracedArray) == cotangents.traced && prototype(x) isa typeof(like.prototype)

add!(buffer, Δ) = (refresh!(buffer, Broadcasted(+, (buffer, Δ))); nothing)

accumulate!(::Cotangents, ::Nothing, Δ) = nothing
function accumulate!(cotangents::Cotangents, to::Target, Δ)
    (to.slot == 0 || Δ isa AbstractZero) && return
    total = cotangents.values[to.slot]
    if Δ isa InplaceableThunk && !(to.like isa LikeNumber)
        addto!(Δ.add!, cotangents, to)
    elseif Δ isa AbstractThunk
        dynamic(accumulate!, cotangents, to, unthunk(Δ))
    elseif to.like isa LikeNumber
        part = fit(to.like, unowned(Δ))
        cotangents.values[to.slot] =
            total === nothing ? part : total isa typeof(part) ? total + part : dynamic(+, total, part)
    elseif total !== nothing
        dynamic(add!, buffer!(cotangents, to), fit(to.like, unowned(Δ)))
    elseif Δ isa Owned && isbuffer(cotangents, to.like, Δ.buffer)
        cotangents.values[to.slot] = Δ
    else
        cotangents.values[to.slot] = fit(to.like, unowned(Δ))
    end
    return
end

"Add the plain `kernel.(args...)`, with no array in between. If `spare`, the first argument may be overwritten."
function accumulate!(cotangents::Cotangents, to::Target, kernel::F, args::Tuple, spare::Bool) where {F}
    Δ, part = first(args), Broadcasted(Cast{tangenttype(to.like)}(), (Broadcasted(kernel, args),))
    if to.like isa LikeNumber || size(Δ) != size(to.like)
        return dynamic(accumulate!, cotangents, to, dynamic(broadcast, kernel, args...))
    elseif cotangents.values[to.slot] !== nothing
        return dynamic(add!, buffer!(cotangents, to), part)
    end
    total = spare && isbuffer(cotangents, to.like, Δ) ? Δ : similar(to.like, tangenttype(to.like))
    cotangents.values[to.slot] = Owned(refresh!(total, Broadcasted(+, (part, nothingness(cotangents, to)))))
    return
end

function backpropagate!(cotangents::Cotangents, tape::Tape)
    node = lastnode(tape)
    while node !== nothing
        Δ = cotangents.values[node.slot]
        if Δ !== nothing && node.step !== nothing
            cotangents.values[node.slot] = nothing
            dynamic(node.step, cotangents, Δ)
        end
        node = node.previous
    end
end

"The cotangent of an input, as a dense value that shares memory with nothing."
function gathered(cotangents::Cotangents, to::Target)
    number = something(cotangents.values[to.slot], false)
    return to.like isa LikeNumber ? dynamic(+, number, nothingness(cotangents, to)) : buffer!(cotangents, to)
end

plaingathered(cotangents::Cotangents, to::Target) = gathered(cotangents, to)
function plaingathered(cotangents::Cotangents, to::Target{Like{T,N,Vector{T}}}) where {T,N}
    total = gathered(cotangents, to)
    return total isa Array{T,N} ? total : dynamic(Array, total)::Array{T,N}
end

"`x`, plain unless it is on a tape."
Base.@nospecializeinfer simplest(@nospecialize(x)) = x isa Traced ? dynamic(lowered, dynamic(variable, x)) : x
