# New traced arrays to write to, and copies.

blank(like::Like, T::Type = eltype(like), size::Dims = like.size) =
    traced(Variable(similar(like, T, size) .= false, nothing); shared = false)

function Base.similar(x::TracedArray, T::Type, size::Dims)
    T <: Floating && isconcretetype(T) && !(T <: DualNumber) && return blank(Like(x), plaintype(T), size)
    return isbitstype(T) ? similar(prototype(x), T, size) : Array{T}(undef, size)
end
Base.zero(x::TracedArray) = similar(x)
Base.copy(x::TracedArray) = traced(variable(x))

(::Type{TracedArray{E,N}})(x::AbstractArray{<:Number,N}) where {E,N} = op.cast(lifted(x), plaintype(E))

# The type does not say which device, so this is on the host, and a GPU array refuses to meet it.
(::Type{TracedArray{E,N}})(::UndefInitializer, size::Dims{N}) where {E,N} = blank(Like(Bool[]), plaintype(E), size)
(::Type{TracedArray{E,N}})(::UndefInitializer, size::Integer...) where {E,N} = TracedArray{E,N}(undef, Int.(size))
Base.convert(::Type{T}, x::AbstractArray) where {T<:TracedArray} = x isa T ? x : T(x)

Base.:+(x::TracedArray) = iswrapper(x) ? x : copy(x)
Base.sizeof(x::TracedArray) = length(x) * sizeof(plaintype(eltype(x)))

"""
For when a copy of `x` stands in for an alias. The call then throws if `x` is written, or if it is read again and
the copy does not stay intact.
"""
function frozen!(x::TracedArray, isintact = Returns(true))
    node, version, reads = root(x).variable.node, root(x).version, root(x).reads
    node === nothing || demand!(() -> root(x).version == version && (root(x).reads == reads || isintact()), node.tape)
    return x
end

# For an `Array` this is no copy.
function Base.convert(::Type{T}, x::TracedArray) where {T<:Array}
    y = T(x)
    (iswrapper(x) || eltype(y) !== eltype(x)) && return y
    before = copy(y)
    frozen!(x, () -> length(y) == length(before) && all(map(===, y, before)))
    return y
end
