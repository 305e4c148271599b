# New traced arrays to write to, and vectors that grow.

blank(like::Like, T::Type = eltype(like), size::Dims = like.size) =
    traced(Variable(similar(like, T, size) .= false, nothing); shared = false)

function Base.similar(x::TracedArray, T::Type, size::Dims)
    T <: Floating && isconcretetype(T) && !(T <: DualNumber) && return blank(Like(x), plaintype(T), size)
    return isbitstype(T) ? similar(prototype(x), T, size) : Array{T}(undef, size)
end
Base.zero(x::TracedArray) = similar(x)
Base.copy(x::TracedArray) = traced(variable(x))

(::Type{TracedArray{E,N}})(x::AbstractArray{<:Number,N}) where {E,N} = op.cast(lifted(x), plaintype(E))
Base.convert(::Type{T}, x::AbstractArray) where {T<:TracedArray} = x isa T ? x : T(x)

# Vectors grow into spare room, which doubles.

function Base.resize!(x::TracedVector, n::Integer)
    n >= 0 || throw(ArgumentError("a vector cannot have length $n"))
    x.window isa Union{Nothing,Prefix} || throw(ArgumentError("a view or reshape cannot be resized"))
    if x.window === nothing || n > length(x.window.parent)
        room = similar(x, max(2n, length(x)))
        write!(room, x, (1:length(x),))
        room.version = root(x).version + 1
        x.window = Prefix(room)
    end
    x.window.parent.version += 1
    x.variable, x.size, x.version = nothing, (n,), -1
    return x
end

function Base.push!(x::TracedVector, v)
    item, n = convert(eltype(x), v), length(x) + 1
    return write!(resize!(x, n), item, (n:n,))
end
Base.pop!(x::TracedVector) = (v = last(x); resize!(x, length(x) - 1); v)
Base.empty!(x::TracedVector) = resize!(x, 0)
Base.sizehint!(x::TracedVector, ::Integer) = x

function Base.append!(x::TracedVector, items)
    v, n = items isa AbstractArray ? copy(items) : collect(items), length(x)
    return setindex!(resize!(x, n + length(v)), vec(v), n+1:n+length(v))
end

refilled!(x::TracedVector, v) = write!(resize!(x, length(v)), v)
Base.insert!(x::TracedVector, i::Integer, v) = refilled!(x, concatenated(1, (x[1:i-1], v, x[i:end])))
Base.deleteat!(x::TracedVector, i) = refilled!(x, x[deleteat!(collect(eachindex(x)), i)])
Base.pushfirst!(x::TracedVector, v) = insert!(x, 1, v)
Base.popfirst!(x::TracedVector) = (v = first(x); deleteat!(x, 1); v)
