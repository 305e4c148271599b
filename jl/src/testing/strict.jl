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
Base.setindex!(::Strict, value, indices...) = throw(HostAccess("scalar indexing"))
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
Base.findmax(x::Strict; dims = :) = map(outside, findmax(x.data; dims))
Base.permutedims(x::Strict, order) = Strict(permutedims(x.data, order))
Base.cumsum(x::Strict; dims) = Strict(cumsum(x.data; dims))
Base.cumprod(x::Strict; dims) = Strict(cumprod(x.data; dims))
DeviceRulesCore.routine(f, xs::Strict...) = outside(f(map(inside, xs)...))  # as a GPU's own LAPACK would

const Matrices = (Strict{<:Any,2}, Adjoint{<:Any,<:Strict{<:Any,2}}, Transpose{<:Any,<:Strict{<:Any,2}},
    Adjoint{<:Any,<:Strict{<:Any,1}})
for A in Matrices, B in Matrices
    @eval Base.:*(a::$A, b::$B) = Strict(Matrix(inside(a)) * Matrix(inside(b)))
end

end
