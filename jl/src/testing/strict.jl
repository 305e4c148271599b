# An array that behaves like a GPU's: it refuses to read or write one element, and to meet a host array.
module StrictArrays

using Base.Broadcast: AbstractArrayStyle, Broadcasted, BroadcastStyle
using LinearAlgebra
import ...DeviceRulesCore

struct HostAccess <: Exception
    message::String
end

struct Strict{T,N} <: AbstractArray{T,N}
    data::Array{T,N}
end

const Wrapped = Union{Strict,SubArray{<:Any,<:Any,<:Strict},Adjoint{<:Any,<:Strict},Transpose{<:Any,<:Strict}}

Base.size(x::Strict) = size(x.data)
Base.similar(::Strict, T::Type, size::Dims) = Strict(Array{T}(undef, size))
Base.reshape(x::Strict, size::Dims) = Strict(reshape(x.data, size))
Base.dataids(x::Strict) = Base.dataids(x.data)
Base.Array(x::Strict) = copy(x.data)
Base.copy(x::Strict) = Strict(copy(x.data))
Base.copyto!(x::Strict, source::Array) = (copyto!(x.data, source); x)
Base.copyto!(x::Strict, source::Strict) = (copyto!(x.data, source.data); x)
Base.fill!(x::Strict, value) = (fill!(x.data, value); x)
Base.findall(x::Strict{Bool}) = Strict(findall(x.data))
Base.show(io::IO, x::Strict) = print(io, "Strict(", x.data, ")")
Base.show(io::IO, ::MIME"text/plain", x::Strict) = show(io, x)

# What a kernel may see: device arrays, numbers and ranges. An index may come from the host, as on a GPU.
inside(x) = x
inside(x::AbstractArray) = isbits(x) ? x : throw(HostAccess("a host $(typeof(x)) met a device array"))
inside(x::Strict) = x.data
inside(x::SubArray{<:Any,<:Any,<:Strict}) = view(parent(x).data, map(index, parentindices(x))...)
inside(x::Adjoint{<:Any,<:Strict}) = parent(x).data'
inside(x::Transpose{<:Any,<:Strict}) = transpose(parent(x).data)
inside(x::Broadcasted) = Broadcasted(x.f, map(inside, x.args))
index(i) = i isa Strict ? i.data : i

outside(x) = x isa AbstractArray ? Strict(Array(x)) : x

function Base.getindex(x::Strict, indices...)
    result = x.data[map(index, indices)...]
    return result isa Array ? Strict(result) : throw(HostAccess("scalar indexing"))
end
function Base.setindex!(x::Strict, value, indices...)
    value isa AbstractArray || throw(HostAccess("scalar indexing"))
    x.data[map(index, indices)...] = value isa Array ? value : inside(value)
    return x
end
Base.checkindex(::Type{Bool}, axis::AbstractUnitRange, i::Strict) = checkindex(Bool, axis, i.data)

struct StrictStyle{N} <: AbstractArrayStyle{N} end
StrictStyle{M}(::Val{N}) where {M,N} = StrictStyle{N}()
Broadcast.BroadcastStyle(T::Type{<:Wrapped}) = StrictStyle{ndims(T)}()
Base.similar(::Broadcasted{<:StrictStyle}, T::Type, axes) = Strict(Array{T}(undef, map(length, axes)))
Base.copy(bc::Broadcasted{<:StrictStyle}) = outside(Broadcast.materialize(inside(bc)))
function Broadcast.materialize!(::StrictStyle, destination, bc::Broadcasted)
    Broadcast.materialize!(inside(destination), inside(bc))
    return destination
end

Base.mapreduce(f, combine, x::Wrapped; keywords...) = outside(mapreduce(f, combine, inside(x); keywords...))
for f in (:any, :all)
    @eval Base.$f(x::Strict{Bool}) = $f(x.data)
    @eval Base.$f(test::Function, x::Strict) = $f(test, x.data)
end
LinearAlgebra.dot(x::Strict, y::Strict) = dot(x.data, y.data)
Base.findmax(x::Strict; dims = :) = map(outside, findmax(x.data; dims))
Base.permutedims(x::Strict, order) = Strict(permutedims(x.data, order))
Base.cumsum(x::Strict; dims) = Strict(cumsum(x.data; dims))
Base.cumprod(x::Strict; dims) = Strict(cumprod(x.data; dims))
DeviceRulesCore.routine(f, xs::Strict...) = outside(f(map(inside, xs)...))  # as a GPU's own LAPACK would

const Matrices = (Strict{<:Any,2}, Adjoint{<:Any,<:Strict{<:Any,2}}, Transpose{<:Any,<:Strict{<:Any,2}},
    Adjoint{<:Any,<:Strict{<:Any,1}})
for A in Matrices[1:3]
    @eval Base.:*(a::$A, b::Strict{<:Any,1}) = Strict(Matrix(inside(a)) * b.data)
    @eval Base.:*(a::$(Matrices[4]), b::$A) = Strict(Matrix(inside(b))' * parent(a).data)'
end
for A in Matrices[1:3], B in Matrices
    @eval Base.:*(a::$A, b::$B) = Strict(Matrix(inside(a)) * Matrix(inside(b)))
end

end
