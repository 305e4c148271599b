# A traced vector grows into spare room, which doubles.

"Give `x` `front` more elements before its own, and `back` more after. A negative count drops some."
function stretched!(x::TracedVector, front::Int, back::Int)
    n = length(x) + front + back
    n >= 0 || throw(ArgumentError("a vector cannot have length $n"))
    x.window isa Union{Nothing,Stretch} || throw(ArgumentError("a view or reshape cannot be resized"))
    if x.window === nothing || front > x.window.offset || x.window.offset - front + n > length(x.window.parent)
        margin = max(n, length(x))
        room = write!(similar(x, length(x) + 2margin), x, (margin .+ eachindex(x),))
        room.version = root(x).version
        x.window = Stretch(room, margin)
    end
    x.window = Stretch(x.window.parent, x.window.offset - front)
    x.window.parent.version += 1
    x.variable, x.size, x.version = nothing, (n,), -1
    return x
end

Base.resize!(x::TracedVector, n::Integer) = stretched!(x, 0, Int(n) - length(x))
Base.empty!(x::TracedVector) = resize!(x, 0)
Base.sizehint!(x::TracedVector, ::Integer) = x

function Base.push!(x::TracedVector, v)
    item, n = convert(eltype(x), v), length(x) + 1
    return write!(stretched!(x, 0, 1), item, (n:n,))
end
Base.pushfirst!(x::TracedVector, v) = (item = convert(eltype(x), v); write!(stretched!(x, 1, 0), item, (1:1,)))
Base.pushfirst!(x::TracedVector, v, rest...) = foldr((item, x) -> pushfirst!(x, item), (v, rest...); init = x)
Base.pop!(x::TracedVector) = (v = last(x); stretched!(x, 0, -1); v)
Base.popfirst!(x::TracedVector) = (v = first(x); stretched!(x, -1, 0); v)

asvector(items) = vec(items isa AbstractArray ? copy(items) : collect(items))

function Base.append!(x::TracedVector, items)
    v, n = asvector(items), length(x)
    return setindex!(stretched!(x, 0, length(v)), v, n .+ eachindex(v))
end
Base.prepend!(x::TracedVector, items) = (v = asvector(items); setindex!(stretched!(x, length(v), 0), v, eachindex(v)))

# These move the other elements, as they do in an `Array`.
refilled!(x::TracedVector, v) = write!(resize!(x, length(v)), v)
Base.insert!(x::TracedVector, i::Integer, v) = refilled!(x, concatenated(1, (x[1:i-1], v, x[i:end])))
Base.deleteat!(x::TracedVector, i) = refilled!(x, x[deleteat!(collect(eachindex(x)), i)])
Base.keepat!(x::TracedVector, i) = refilled!(x, x[keepat!(collect(eachindex(x)), i)])
function Base.splice!(x::TracedVector, span::AbstractUnitRange{<:Integer}, items = x[1:0])
    removed = x[span]
    refilled!(x, concatenated(1, (x[1:first(span)-1], asvector(items), x[last(span)+1:end])))
    return removed
end
Base.splice!(x::TracedVector, i::Integer, items...) = splice!(x, i:i, items...)[1]
Base.popat!(x::TracedVector, i::Integer) = (v = x[i]; deleteat!(x, i); v)
