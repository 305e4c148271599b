# The words on whole arrays. A 0-d value is a number.

"`scalar(f, xs...)` as a function of `xs`, for broadcasting."
struct Scalar{F} <: Function
    f::F
end
@inline (kernel::Scalar)(xs::Vararg{Any,N}) where {N} = scalar(kernel.f, xs...)

struct Cast{T} <: Function end
@inline (::Cast{T})(x) where {T} = scalar(op.cast, x, T)

"`evaluate(f, operands..., statics...)`: the value of a word or rule on plain numbers and arrays."
@inline evaluate(f::Operation, xs::Vararg{Any,N}) where {N} = Scalar(f).(xs...)

evaluate(::Primitive{:conj}, x) = conj(x)
evaluate(::Primitive{:iscomplex}, x) = iscomplex(x)
evaluate(::Primitive{:copy}, x) = filled(Like(x), x)
evaluate(::Primitive{:cast}, x, T::Type) = eltype(x) === T ? x : Cast{T}().(x)
evaluate(::Primitive{:full}, number, like::Like) = filled(like, number)
evaluate(::Primitive{:dtype}, like::Like) = eltype(like)
evaluate(::Primitive{:inverse}, order) = invperm(order)
evaluate(::Primitive{:item}, items, position) = items[position]

# A `Like` serves as a shape, so that a number reshaped to an operand's size lands on its device.
evaluate(::Primitive{:shape}, like::Like) = like
evaluate(::Primitive{:reshape}, x::Number, like::Like) = filled(like, x, typeof(x))
evaluate(::Primitive{:reshape}, x::Number, shape::Dims) = shape === () ? x : reshape([x], shape)
evaluate(::Primitive{:reshape}, x::AbstractArray, like::Like) = evaluate(op.reshape, x, size(like))
evaluate(::Primitive{:reshape}, x::AbstractArray, shape::Dims) = shape === () ? sum(reshape(x, 1)) : reshape(x, shape)
evaluate(::Primitive{:broadcast}, x, like::Like) = filled(like, x, eltype(x))
evaluate(::Primitive{:broadcast}, x::Number, shape::Dims) = fill(x, shape)
evaluate(::Primitive{:broadcast}, x::AbstractArray, shape::Dims) = similar(x, eltype(x), shape) .= x

evaluate(::Primitive{:transpose}, x, order) = permutedims(x, order)
evaluate(::Primitive{:flip}, x, axis) = x[along(x, axis, size(x, axis):-1:1)...]
evaluate(::Primitive{:cumsum}, x, axis) = cumsum(x; dims = axis)
evaluate(::Primitive{:cumprod}, x, axis) = cumprod(x; dims = axis)

function evaluate(::Primitive{:previous}, x, axis)
    y, n = (similar(x) .= 1), size(x, axis)
    view(y, along(y, axis, 2:n)...) .= x[along(x, axis, 1:n-1)...]
    return y
end

function evaluate(::Primitive{:recurrence}, a, b, axis)
    y = filled(Like(b), 0, promote_type(eltype(a), eltype(b)))
    for k in 1:size(y, axis)-1
        at = along(y, axis, k:k)
        view(y, along(y, axis, k+1:k+1)...) .= a[at...] .* y[at...] .+ b[at...]
    end
    return y
end

"The index that takes `i` on `axis` and everything on the other axes."
along(x, axis::Integer, i) = ntuple(k -> k == axis ? i : Colon(), ndims(x))

function evaluate(::Primitive{:concatenate}, arguments...)
    xs, (axis, places) = arguments[1:end-2], arguments[end-1:end]
    # Ranges and numbers have no device, so any other operand decides it.
    arrays = [Like(x) for x in xs if x isa AbstractArray]
    like = arrays[something(findfirst(like -> !(like.prototype isa Array), arrays), 1)]
    shape = ntuple(k -> k == axis ? last(places[end][axis]) : size(like, k), length(places[end]))
    result = similar(like, promote_type(map(eltype, xs)...), shape)
    foreach((x, place) -> view(result, place...) .= x, xs, places)
    return result
end

for (word, reduction) in (:sum => sum, :prod => prod, :max => maximum, :min => minimum)
    @eval evaluate(::Primitive{$(QuoteNode(word))}, x, axes) =
        axes === nothing || x isa Number ? $reduction(x) : $reduction(x; dims = axes)
end
evaluate(::Primitive{:mean}, x, axes) = evaluate(op.sum, x, axes) / evaluate(op.count, Like(x), axes)
evaluate(::Primitive{:count}, like::Like, axes) =
    axes === nothing ? prod(size(like)) : prod(axis -> size(like, axis), axes; init = 1)

evaluate(::Primitive{:fill}, Δ, like::LikeNumber) = Δ
evaluate(::Primitive{:fill}, Δ, like::Like) = structured(buffer -> buffer .+= narrowed(buffer, Δ), like, Δ)
evaluate(::Primitive{:masked}, Δ, condition) = condition === true ? Δ : selected.(Δ, condition)

evaluate(::Primitive{:adjoint}, a::AbstractMatrix) = a'
evaluate(::Primitive{:adjoint}, a::AbstractArray{<:Any,N}) where {N} = conj(permutedims(a, (1:N-2..., N, N - 1)))

evaluate(::Primitive{:matmul}, a::AbstractMatrix, b::AbstractMatrix) = a * b
function evaluate(::Primitive{:matmul}, a::AbstractArray{<:Any,N}, b::AbstractArray{<:Any,N}) where {N}
    size(a, N) == size(b, N - 1) || throw(DimensionMismatch("cannot multiply sizes $(size(a)) and $(size(b))"))
    # Base has no batched product, so this one is a broadcast and a sum.
    terms = reshape(a, size(a)..., 1) .* reshape(b, size(b)[1:N-2]..., 1, size(b)[N-1:N]...)
    return dropdims(sum(terms; dims = N); dims = N)
end

"An array that shares the memory of `x`, and the index of a diagonal in that."
function flatdiagonal(x::AbstractArray{<:Any,N}, offset::Integer) where {N}
    rows, columns = size(x, N - 1), size(x, N)
    row, column = max(-offset, 0), max(offset, 0)
    span = range(1 + row + column * rows; step = rows + 1, length = max(min(rows - row, columns - column), 0))
    N == 2 && return x, (span,)
    flat = reshape(x, size(x)[1:N-2]..., rows * columns)
    return flat, along(flat, N - 1, span)
end

evaluate(::Primitive{:diagonal}, x, offset) = evaluate(op.getindex, flatdiagonal(x, offset)...)
evaluate(::Primitive{:trace}, x) = sum(evaluate(op.diagonal, x, 0))
evaluate(::Primitive{:trace}, x::Matrix) = sum(i -> x[i], diagind(size(x)...); init = zero(eltype(x)))

function evaluate(::Primitive{:ondiagonal}, Δ, offset, like::Like)
    return structured(like, Δ) do buffer
        flat, index = flatdiagonal(buffer, offset)
        update!(+, flat, narrowed(buffer, Δ), index)
        return buffer
    end
end
