# Between ChainRulesCore's tangents and this package's. Included by each extension that needs it.

ours(Δ) = Δ
ours(::CRC.NoTangent) = DR.NoTangent()
ours(::CRC.AbstractZero) = DR.ZeroTangent()
ours(Δ::CRC.AbstractThunk) = DR.Thunk(() -> ours(CRC.unthunk(Δ)))
ours(Δ::CRC.Tangent) = ours(CRC.backing(Δ))
ours(Δ::Union{Tuple,NamedTuple}) = map(ours, Δ)
ours(Δ::Array) = eltype(Δ) <: Number ? Δ : map(ours, Δ)
ours(Δ::AbstractDict) = Dict(key => ours(part) for (key, part) in Δ)
ours(Δ::CRC.NotImplemented) = DR.Thunk(() -> throw(CRC.NotImplementedException(Δ)))

# A symbolic cotangent never leaves: another package sees a dense array on the input's device.
theirs(Δ) = Δ
theirs(::Union{Nothing,DR.NoTangent}) = CRC.NoTangent()
theirs(::DR.ZeroTangent) = CRC.ZeroTangent()
theirs(Δ::DR.AbstractThunk) = CRC.Thunk(() -> theirs(DR.unthunk(Δ)))

"Another package's cotangent of `y`, which may be lazy or on the host, as an array of `y`'s kind."
arrived(Δ, y) = Δ
arrived(Δ::DR.AbstractThunk, y) = arrived(DR.unthunk(Δ), y)
arrived(Δ::Tuple, y::Tuple) = map(arrived, Δ, y)
function arrived(Δ::AbstractArray{<:Number}, y::AbstractArray)
    (typeof(Δ) === typeof(y) || Δ isa DR.Traced || y isa DR.Traced) && return Δ
    dense = similar(y, eltype(Δ), size(Δ))
    return Δ isa Array ? copyto!(dense, Δ) : (dense .= Δ)
end
