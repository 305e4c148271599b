# The elementwise words on numbers.

"`scalar(f, numbers...)`: the elementwise word or rule `f` on one element."
function scalar end

"The plain value of `x`, which may carry a derivative."
primal(x) = x

square(x) = x * x
iscomplex(x) = eltype(x) <: Complex

function logaddexp(x, y)
    gap = x == y ? zero(x - y) : -abs(x - y)  # equal infinities have no difference
    return max(x, y) + log1p(exp(gap))
end

# A formula computes both sides of `ifelse`, so a word gives NaN outside its domain, where Base would throw.
const OUTSIDE = Dict(
    :sqrt => :(x < 0), :log => :(x < 0), :log2 => :(x < 0), :log10 => :(x < 0), :log1p => :(x < -1),
    :arcsin => :(abs(x) > 1), :arccos => :(abs(x) > 1), :arctanh => :(abs(x) > 1), :arccosh => :(x < 1),
    :sin => :(isinf(x)), :cos => :(isinf(x)), :tan => :(isinf(x)))

for ((spelling, count), word) in NATIVE
    word.kind === :elementwise && word.slots in ("v", "vv") && !(spelling in (:≠, :≤, :≥)) || continue
    args = (:x, :y)[1:count]
    @eval @inline scalar(::Primitive{$(QuoteNode(word.name))}, $(args...)) = $spelling($(args...))
    haskey(OUTSIDE, word.name) || continue
    f = Primitive{word.name}()
    @eval @inline isoutside(::typeof($f), x::Real) = $(OUTSIDE[word.name])
    @eval @inline scalar(::typeof($f), x::Real) = isoutside($f, x) ? oftype(float(x), NaN) : $spelling(x)
end

# Base's are calls with branches, which keep a loop from using vector instructions.
@inline scalar(::Primitive{:exp}, x::Float32) = @inline exp(x)
@inline function scalar(::Primitive{:tanh}, x::Float32)
    s = x * x
    near = x - x * s * evalpoly(s, (3465f0, 189f0, 1f0)) / evalpoly(s, (10395f0, 4725f0, 210f0, 1f0))  # Lambert's
    return copysign(ifelse(s < 1, near, 1 - 2 / (scalar(op.exp, 2abs(x)) + 1)), x)
end

@inline isoutside(f, xs...) = false
@inline isoutside(::Primitive{:power}, x::Real, y::AbstractFloat) = x < 0 && isfinite(y) && !isinteger(y)
@inline scalar(f::Primitive{:power}, x::Real, y::AbstractFloat) = isoutside(f, x, y) ? oftype(x * y, NaN) : x^y
@inline scalar(::Primitive{:where}, condition, x, y) = ifelse(condition, promote(x, y)...)
@inline scalar(::Primitive{:full}, number, x) = oftype(x, number)
@inline scalar(::Primitive{:dtype}, x) = typeof(x)
@inline scalar(::Primitive{:cast}, x, ::Type{T}) where {T} = convert(T, T <: Real ? real(x) : x)
