# The functions that overwrite a whole traced array. Each computes its result as usual, and writes that at once.

function Broadcast.materialize!(::TracedStyle, destination, bc::Broadcasted)
    Broadcast.check_broadcast_axes(axes(destination), bc)
    if bc.f === identity && !(only(bc.args) isa Union{Broadcasted,Tuple,Ref})
        return assign!(destination, only(bc.args))
    elseif destination isa TracedArray && anyleaf(x -> isitself(destination, x), bc) && hasrepeats(destination)
        return accumulated!(destination, bc)
    elseif destination isa Union{TracedRow,Structured} && anyleaf(x -> x === destination, bc) && hasrepeats(destination)
        refuse_overlap()
    elseif axes(bc) != axes(destination)  # as in `x .= rand.()`, the functions run once for each element
        bc = Broadcasted(firstof, (bc, similar(prototype(destination), Bool, size(destination))))
    end
    return assign!(destination, materialize(Broadcasted(bc.f, bc.args)))
end
Base.copyto!(destination::AbstractArray, bc::Broadcasted{TracedStyle}) = Broadcast.materialize!(destination, bc)

firstof(x, _) = x

assign!(x::TracedArray, v) = write!(x, v isa Structured ? dense(v) : v)
assign!(x::TracedArray, v::Tuple) = write!(x, length(v) == 1 ? only(v) : collect(v))
assign!(x::TracedRow, v) = (assign!(asmatrix(x), v); x)
function assign!(x, v)
    x isa TracedDiagonal && v isa Diagonal && size(x) == size(v) && return (assign!(x.diag, v.diag); x)
    if !(eltype(x) <: Plain && v isa Traced)
        return copyto!(x, Broadcast.instantiate(Broadcasted(identity, (piecemeal(v),), axes(x))))
    end
    input = variable(v)
    return nodeof(input) === nothing ? (x .= valueof(input)) : refuse_float()
end

# In `view(x, indices) .+= v`, Base lets an element that repeats see what was written to it before.
isitself(x::TracedArray, y) = y === x || (y isa TracedArray && x.window isa Selection && y.window isa Selection &&
    x.window.parent === y.window.parent && x.window.given === y.window.given)

hasrepeats(x::TracedArray) = repeats(x) && !all(evaluate(op.lastwrites, located(x, axes(x)), Like(root(x))))
hasrepeats(x) = x isa Banded ? any(hasrepeats ∘ last, bands(x)) : hasrepeats(parent(x))

refuse_overlap() =
    throw(ArgumentError("this would read elements that it has overwritten, through a view; work on a `copy`"))

function accumulated!(x::TracedArray, bc::Broadcasted)
    detached(y) = y isa TracedArray && !isitself(x, y) ? copy(y) : y
    source = Broadcast.instantiate(piecemeal(substituted(detached, bc)))
    foreach(at -> x[at] = source[at], CartesianIndices(x))
    return x
end

Base.fill!(x::TracedArray, v) = write!(x, convert(eltype(x), v))

function copied!(x::TracedArray, v::AbstractArray)
    size(v) == size(x) && return assign!(x, uploaded(x, v))
    return setindex!(x, vec(v), 1:length(v))
end
claim(copied!, copyto!, (TracedArray, AbstractArray))
claim(copyto!, (TracedArray, Integer, AbstractArray, Integer, Integer)) do x, start, v, from, count
    setindex!(x, v[from:from+count-1], start:start+count-1)
end

"Write `v`, which must have the size of `x`."
function replaced!(x, v)
    size(x) == size(v) || length(x) == length(v) == size(x, 1) == size(v, 1) ||
        throw(DimensionMismatch("cannot write size $(size(v)) to size $(size(x))"))
    hasrepeats(x) && refuse_overlap()
    return write!(x, reshape(dense(v), size(x)))
end

claim((c, a, b) -> replaced!(c, a * b), mul!, (TracedArray, AbstractVecOrMat, AbstractVecOrMat))
claim(mul!, (TracedArray, AbstractVecOrMat, AbstractVecOrMat, Number, Number)) do c, a, b, α, β
    y = replaced!(similar(c), a * b)
    # As in BLAS, a factor of zero hides whatever the buffer held.
    c .= iszero(primal(β)) ? α .* y .+ β .* banded.(isfinite.(c), c) : α .* y .+ β .* c
end
let Factor = Union{Number,AbstractMatrix}
    claim((a, x) -> replaced!(x, a * x), lmul!, (Factor, TracedArray))
    claim((x, a) -> replaced!(x, x * a), rmul!, (TracedArray, Factor))
end
claim((λ, x) -> x .= λ .* x, lmul!, (Number, TracedDiagonal))
claim((x, λ) -> x .= x .* λ, rmul!, (TracedDiagonal, Number))
let Divisor = Union{Number,Diagonal,LinearAlgebra.AbstractTriangular,Cholesky,LU}
    Left = Union{Divisor,ConstantFactors,TracedQR}
    claim((a, x) -> replaced!(x, a \ x), ldiv!, (Left, TracedArray))
    claim((x, a, b) -> replaced!(x, a \ b), ldiv!, (TracedArray, Left, AbstractVecOrMat))
    claim((x, a) -> replaced!(x, x / a), rdiv!, (TracedArray, Divisor))
end
claim((α, x, y) -> y .+= α .* reshape(x, size(y)), axpy!, (Number, AbstractArray, TracedArray))
claim((α, x, β, y) -> y .= α .* reshape(x, size(y)) .+ β .* y, axpby!, (Number, AbstractArray, Number, TracedArray))

for (f!, f) in (reverse! => reverse, sort! => sort, triu! => triu, tril! => tril, normalize! => normalize,
    conj! => conj)
    claim((x; options...) -> replaced!(x, f(x; options...)), f!, (TracedArray,); keywords = true)
end
for (f!, f) in (triu! => triu, tril! => tril)
    claim((x, k) -> replaced!(x, f(x, k)), f!, (TracedMatrix, Integer))
end
for (f!, f) in (cumsum! => cumsum, cumprod! => cumprod, transpose! => transpose, adjoint! => adjoint)
    claim((y, x; options...) -> replaced!(y, f(x; options...)), f!, (TracedArray, AbstractArray); keywords = true)
end
for (f!, f) in (sum! => sum, prod! => prod, maximum! => maximum, minimum! => minimum)
    claim(f!, (TracedArray, AbstractArray)) do y, x
        total = f(x; dims = Tuple(axis for axis in 1:ndims(x) if size(y, axis) == 1))
        Base.check_reducedims(y, x)
        replaced!(y, reshape(total, size(y)))
    end
end
claim((y, x, order) -> replaced!(y, permutedims(x, order)), permutedims!, (TracedArray, AbstractArray, Any))
claim(map!, (Any, TracedArray, AbstractArray)) do f, y, x
    if x isa TracedArray && root(x) === root(y) && isonhost(y)  # a GPU promises no order
        (places(x) == places(y) ? hasrepeats(y) : !isdisjoint(places(x), places(y))) && refuse_overlap()
    end
    copied!(y, map(f, x))
end
Base.clamp!(x::TracedArray, low, high) = x .= clamp.(x, low, high)
