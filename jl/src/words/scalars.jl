# The elementwise words on numbers.

"`scalar(f, numbers...)`: the elementwise word or rule `f` on one element."
function scalar end

square(x) = x * x
iscomplex(x) = eltype(x) <: Complex

function logaddexp(x, y)
    gap = x == y ? zero(x - y) : -abs(x - y)  # equal infinities have no difference
    return max(x, y) + log1p(exp(gap))
end

# A formula computes both sides of `ifelse`, so a real argument outside the domain gives NaN, as it
# does on every device, where Base would throw.
const OUTSIDE = Dict(
    :sqrt => :(x < 0), :log => :(x < 0), :log2 => :(x < 0), :log10 => :(x < 0), :log1p => :(x < -1),
    :arcsin => :(abs(x) > 1), :arccos => :(abs(x) > 1), :arctanh => :(abs(x) > 1), :arccosh => :(x < 1),
    :sin => :(isinf(x)), :cos => :(isinf(x)), :tan => :(isinf(x)))

for ((spelling, count), word) in NATIVE
    word.kind === :elementwise && word.slots in ("v", "vv") && !(spelling in (:≠, :≤, :≥)) || continue
    args = (:x, :y)[1:count]
    @eval @inline scalar(::Primitive{$(QuoteNode(word.name))}, $(args...)) = $spelling($(args...))
    haskey(OUTSIDE, word.name) || continue
    @eval @inline scalar(::Primitive{$(QuoteNode(word.name))}, x::Real) =
        $(OUTSIDE[word.name]) ? oftype(float(x), NaN) : $spelling(x)
end

@inline scalar(::Primitive{:power}, x::Real, y::AbstractFloat) =
    x < 0 && isfinite(y) && !isinteger(y) ? oftype(x * y, NaN) : x^y
@inline scalar(::Primitive{:where}, condition, x, y) = ifelse(condition, promote(x, y)...)
@inline scalar(::Primitive{:full}, number, x) = oftype(x, number)
@inline scalar(::Primitive{:dtype}, x) = typeof(x)
@inline scalar(::Primitive{:cast}, x, ::Type{T}) where {T} = convert(T, T <: Real ? real(x) : x)
