# Eigenvalues and singular values of traced matrices, and their vectors with LinearAlgebra's signs and phases.

"""
The factor for each column of `vectors` that makes it `wanted`. The rules hold a complex vector's phase still,
where LAPACK turns it so as to keep one element real. `pinned` has those elements.
"""
function phases(vectors, pinned, wanted)
    turn = eltype(vectors) <: Real ? true : conj.(sign.(pinned)) .+ iszero.(primal(pinned))
    overlap = sum(conj.(primal(vectors) .* primal(turn)) .* wanted; dims = 1)
    return turn .* (sign.(overlap) .+ iszero.(overlap))
end

"At a tie the vectors are arbitrary, and have no finite derivative."
valued(vectors, wanted) = exactly.(wanted, vectors)

"Throw where LinearAlgebra would have used a wrapper that an argument has lost."
function require_unwrapped(x::TracedMatrix)
    node = current(x).node
    while node !== nothing && !node.tape.densified
        node = node.outer
    end
    node === nothing && return x
    a = primal(x)
    (any(banded.(offsets(a) .< 0, a) .!= 0) && any(banded.(offsets(a) .> 0, a) .!= 0)) && return x
    throw(ArgumentError("a diagonal or triangular argument is traced as a dense matrix, whose factorisations " *
                        "differ; pass its `parent`, and wrap that inside the function"))
end

singularvalues(x) = op.reshape(op.svdvals(iswide(x) ? x' : x), (minimum(size(x)),))
claim(x -> singularvalues(dense(packed(x))), svdvals, (Full,))

function traced_svd(x::TracedMatrix)
    first, second = blocks(op.svdvecs(iswide(require_unwrapped(x)) ? x' : x))
    U, V = iswide(x) ? (second, first) : (first, second)
    left, right = blocks(routine(a -> (found = svd(a); vcat(found.U, found.V)), primal(x)), size(x, 1))
    turn = phases(V, (iswide(x) ? U : V)[1:1, :], right)
    return SVD(valued(U .* turn, left), singularvalues(x), copy(valued(V .* turn, right)'))
end
blocks(x, rows::Int) = (x[1:rows, :], x[rows+1:end, :])

# LinearAlgebra takes it from the eigenvectors.
function traced_svd(x::HermOrSym)
    x isa Symmetric{<:Complex} && return traced_svd(dense(x))
    (; values, vectors) = eigen(x)
    order = sortperm(Array(primal(values)); by = abs, rev = true)
    signs = ifelse.(values[order] .< 0, -1, 1)
    return SVD(vectors[:, order], values[order] .* signs, signs .* vectors[:, order]')
end
claim(x -> traced_svd(x isa HermOrSym ? packed(x) : dense(packed(x))), svd, (Full,))

const SelfAdjoint = Union{Hermitian,Symmetric{<:Real},SymTridiagonal{<:Real}}

hermitianvalues(a) = op.reshape(op.eigvalsh(a), (size(a, 1),))

"The eigenvalues in LinearAlgebra's order, and how to take vectors to that order."
function spectrum(a::TracedMatrix)
    values = vec(op.eigvals(a))
    found = Array(primal(values))
    allreal = eltype(a) <: Real && all(isreal, found)
    order = sortperm(found; by = isselfadjoint(a) ? real : reim)
    narrow = allreal || (eltype(a) <: Real && isselfadjoint(a)) ? real : identity
    return narrow(values[order]), vectors -> narrow(vectors[:, order])
end

isselfadjoint(a::TracedMatrix) = all(primal(a) .== primal(a'))

function eigenvalues(x)
    a = square_matrix(x)
    x isa SelfAdjoint && return hermitianvalues(a)
    # A Hermitian matrix may be changed in ways that are not. Its eigenvalues follow the Hermitian part of those.
    return isselfadjoint(require_unwrapped(a)) ? hermitianvalues((a + a') / 2) : first(spectrum(a))
end

function traced_eigen(x)
    a, isupper = square_matrix(x), !(x isa HermOrSym) || x.uplo == 'U'
    wrap = x isa SymTridiagonal ? SymTridiagonal : x isa SelfAdjoint ? a -> wrappedas(x, a) : identity
    wanted = routine(a -> eigen(wrap(a)).vectors, primal(a))
    if x isa SelfAdjoint
        values, vectors = hermitianvalues(a), op.eigvecsh(a)
    else
        values, arranged = spectrum(require_unwrapped(a))
        vectors = arranged(op.eigvecs(a))
    end
    ishermitian = x isa SelfAdjoint || isselfadjoint(a)
    row = isupper ? size(a, 1) : 1
    pinned = eltype(vectors) <: Real ? nothing :
             ishermitian ? vectors[row:row, :] : vectors[argmax(abs.(wanted); dims = 1)]
    return Eigen(ishermitian ? real(values) : values, valued(vectors .* phases(vectors, pinned, wanted), wanted))
end

let General = Union{TracedMatrix,TracedHermitian,SymTridiagonal{<:TracedNumber,<:TracedVector},
        Tridiagonal{<:TracedNumber,<:TracedVector},Loose}
    claim(eigenvalues, eigvals, (General,))
    claim(traced_eigen, eigen, (General,))
    claim(x -> eigen(x).vectors, eigvecs, (General,))
    claim(x -> maximum(eigvals(x)), eigmax, (General,))
    claim(x -> minimum(eigvals(x)), eigmin, (General,))
end
claim((x, range) -> eigvals(x)[range], eigvals, (TracedHermitian, UnitRange))
claim(x -> copy(x.diag), eigvals, (TracedDiagonal,))
