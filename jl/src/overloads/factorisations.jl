# Cholesky's and the LU factorisation of traced matrices, in LinearAlgebra's own types.

function traced_cholesky(x, pivot = NoPivot(); check::Bool = true)
    x isa Diagonal && return diagonal_cholesky(x, check)
    x = packed(x)
    a, uplo = square_matrix(x), x isa HermOrSym ? x.uplo : 'U'
    info = x isa Hermitian || all(primal(a) .== primal(a')) ? 0 : -1
    lower = try
        info == 0 ? op.cholesky(uplo == 'U' ? a' : a) : throw(PosDefException(info))
    catch problem
        problem isa PosDefException && !check ? (return Cholesky(copy(a), uplo, problem.info)) : rethrow()
    end
    # The other triangle keeps what it held.
    rest = x isa HermOrSym ? parent(x) : a
    factors = uplo == 'U' ? ifelse.(offsets(a) .>= 0, lower', rest) : ifelse.(offsets(a) .<= 0, lower, rest)
    return Cholesky(factors, uplo, 0)
end

function diagonal_cholesky(x::Diagonal, check::Bool)
    ispositive(d) = isreal(d) && real(d) > 0
    all(ispositive, primal(x.diag)) && return Cholesky(Diagonal(sqrt.(x.diag)), 'U', 0)
    info = findfirst(!ispositive, Array(primal(x.diag)))
    return check ? throw(PosDefException(info)) : Cholesky(copy(x), 'U', info)
end
claim(traced_cholesky, cholesky, (AnyMatrix,), (AnyMatrix, NoPivot); keywords = true)

function traced_cholesky!(x, pivot = NoPivot(); options...)
    (; factors, uplo, info) = cholesky(x; options...)
    return Cholesky(write!(x isa TracedMatrix ? x : parent(x), factors), uplo, info)
end
let Stored = Union{TracedMatrix,TracedHermitian}
    claim(traced_cholesky!, cholesky!, (Stored,), (Stored, NoPivot); keywords = true)
end
claim(x -> isposdef(cholesky(x; check = false)), isposdef, (AnyMatrix,))

const TracedCholesky = Cholesky{<:TracedNumber,<:Union{TracedMatrix,TracedDiagonal}}

function Base.getproperty(c::TracedCholesky, name::Symbol)
    factors, isupper = getfield(c, :factors), getfield(c, :uplo) == 'U'
    name in (:U, :L, :UL) || return getfield(c, name)
    factors isa Diagonal && return factors
    (name === :UL || (name === :U) == isupper) && return (isupper ? UpperTriangular : LowerTriangular)(factors)
    return (isupper ? LowerTriangular : UpperTriangular)(copy(factors'))
end
LinearAlgebra.logdet(c::TracedCholesky) = 2 * sum(log, real(diag(c.factors)))
LinearAlgebra.det(c::TracedCholesky) = abs2(prod(real(diag(c.factors))))
Base.inv(c::TracedCholesky) = (half = inv(c.U); half * half')

const TracedLU = LU{<:TracedNumber,<:TracedMatrix}

function traced_lu(x, pivot = RowMaximum(); check::Bool = true)
    a = dense(packed(x))
    rows = pivot isa NoPivot ? collect(1:minimum(size(a))) : Array(routine(a -> Int.(lu(a; check).ipiv), primal(a)))
    factors = eliminated(a[LinearAlgebra.ipiv2perm(rows, size(a, 1)), :])
    info = findfirst(iszero, Array(primal(diag(factors))))
    check && info !== nothing && throw(pivot isa NoPivot ? ZeroPivotException(info) : SingularException(info))
    return LU(factors, rows, something(info, 0))
end
let General = Union{TracedMatrix,Matrix{<:TracedNumber}}
    claim(traced_lu, lu, (Union{General,TracedHermitian},), (General, Union{RowMaximum,NoPivot}); keywords = true)
end

"Both factors in one matrix, for rows that are already in order. It works by halves, so products do the work."
function eliminated(a::TracedMatrix)
    (size(a, 1) <= 1 || isempty(a)) && return a
    if size(a, 2) == 1
        iszero(primal(sum(a[1:1, :]))) && throw(SingularException(1))
        return vcat(a[1:1, :], a[2:end, :] ./ a[1:1, :])
    end
    k = minimum(size(a)) ÷ 2
    left = eliminated(a[:, 1:k])
    upper = UnitLowerTriangular(left[1:k, :]) \ a[1:k, k+1:end]
    return hcat(left, vcat(upper, eliminated(a[k+1:end, k+1:end] - left[k+1:end, :] * upper)))
end

function Base.getproperty(f::TracedLU, name::Symbol)
    factors = getfield(f, :factors)
    k = minimum(size(factors))
    name === :L && return (part = factors[:, 1:k]; tril(part, -1) .+ (offsets(part) .== 0))
    name === :U && return triu(factors[1:k, :])
    name === :p && return LinearAlgebra.ipiv2perm(f.ipiv, size(factors, 1))
    name === :P && return (similar(factors, size(factors, 1), size(factors, 1)) + I)[f.p, :]
    return getfield(f, name)
end

exchanges(f::LU) = isodd(count(f.ipiv .!= eachindex(f.ipiv))) ? -1 : 1
LinearAlgebra.det(f::TracedLU) = exchanges(f) * det(UpperTriangular(f.factors))
LinearAlgebra.logabsdet(f::TracedLU) = logabsdet(UpperTriangular(f.factors)) .* (1, exchanges(f))
Base.inv(f::TracedLU) = f \ (zero(f.factors) + I)

# The factors or the right side may be constant.
divided(c::Cholesky, b) = c.U \ (c.L \ b)
function divided(f::LU, b)
    size(b, 1) == size(f, 1) || throw(DimensionMismatch("cannot solve sizes $(size(f)) and $(size(b))"))
    return UpperTriangular(f.factors) \ (UnitLowerTriangular(f.factors) \ dense(b)[along(b, 1, f.p)...])
end
let Factored = Union{TracedCholesky,TracedLU}, Constant = Union{Cholesky,LU{<:Any,<:DenseMatrix}}
    claim(divided, \, (Factored, AbstractVecOrMat), (Constant, Sides), (Factored, Sides))
    claim((b, c) -> copy(divided(c, b')'), /,
        (AbstractMatrix, TracedCholesky), (WholeMatrix, Cholesky), (WholeMatrix, TracedCholesky))
end
