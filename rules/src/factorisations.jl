# Factorisations. Two factors are stacked, the square one last, and a number for each column is a row.
#
# Values and vectors are separate primitives. At a tie the vectors have no derivative, and give one that is
# not finite; a function of the values alone never meets it.

# The adjoint of `hermitian`.
@linear function folded(a)
    Ω = ifelse(offsets(a) < 0, a + a', ifelse(offsets(a) == 0, real(a), 0))
    ifelse(offsets(Δ) < 0, Δ, ifelse(offsets(Δ) == 0, real(Δ), Δ'))
end
@samples folded(reals(3, 3)), folded(complexes(2, 2, 2))

# The Hermitian matrix that a lower triangle stands for. It is all that `cholesky` and `eigvalsh` read.
@linear function hermitian(a)
    Ω = ifelse(offsets(a) < 0, a, ifelse(offsets(a) == 0, real(a), a'))
    folded(Δ)
end
@samples hermitian(reals(3, 3)), hermitian(complexes(2, 2, 2))

@general function cholesky(a)
    half = ifelse(offsets(Ω) == 0, 0.5, cast(offsets(Ω) < 0, eltype(a)))
    left = solve_upper(Ω', half * matmul(Ω', Δ))
    pullback = folded(solve_upper(Ω', left')')
    unit = Ω / entrysum(abs(Ω))  # the scale cancels, and would take the next derivative out of range
    pushforward = matmul(unit, half * solve_lower(unit, solve_lower(Ω, hermitian(Δ))'))
end
@samples cholesky([2.0 9.0 9.0; 0.3 1.5 9.0; -0.5 0.4 1.8]), cholesky([2.0 9.0im; 0.3-0.6im 1.5])

# Q above R, for a matrix that is not wide. Q' dQ is skew, so `growth`, which is dR inv(R), is triangular.
@general function qr(a)
    q = upperblock(Ω)
    r = lowerblock(Ω)
    inner = matmul(r, lowerblock(Δ)') - matmul(upperblock(Δ)', q)
    outer = upperblock(Δ) + matmul(q, hermitian(inner))
    pullback = copy(solve_upper(r, outer')')
    size = entrysum(abs(r))
    unit = r / size  # as for `cholesky`
    scaled = solve_lower(unit', Δ')
    growth = folded(matmul(scaled, q))'
    pushforward = stacked((scaled' - matmul(q, growth)) / size, matmul(growth, unit))
end
@samples qr(reals(3, 2)), qr(complexes(2, 3, 2))

@general function eigvalsh(a)
    v = eigvecsh(a)
    pullback = folded(matmul(v * Δ, v'))
    pushforward = real(columnsums(conj(v) * matmul(hermitian(Δ), v)))
end
@samples eigvalsh(reals(3, 3)), eigvalsh(complexes(2, 2, 2))

# A complex vector's phase is free. The rules for vectors hold it still, and their callers then fix it.
# The second word has the signs that LAPACK finds from the upper triangle of the same Hermitian matrix.
for word in (:eigvecsh, :eigvecsh_upper)
    @eval @general function $word(a)
        values = eigvalsh(a)
        apart = offsets(Ω) != 0
        coupling = ifelse(apart, 1 / ifelse(apart, values - values', 1), 0)
        pullback = folded(matmul(Ω, matmul(coupling * matmul(Ω', Δ), Ω')))
        pushforward = matmul(Ω, coupling * matmul(Ω', matmul(hermitian(Δ), Ω)))
    end
end
@samples eigvecsh([2.0 9.0 9.0; 0.3 -1.5 9.0; -0.5 0.4 0.6])
@samples eigvecsh_upper([2.0 9.0 9.0; 0.3 -1.5 9.0; -0.5 0.4 0.6])

# The next two are complex even for a real matrix.
@general function eigvals(a)
    v = eigvecs(a)
    pullback = matmul(inv(v)' * Δ, v')
    pushforward = columnsums(conj(inv(v)') * matmul(Δ * (1 + 0im), v))
end
@samples eigvals([0.5 -1.5 0.2; 1.1 0.3 0.4; 0.1 0.2 2.0]), eigvals([2.0+0.5im 0.3; 0.4im -1.0])

@general function eigvecs(a)
    values = eigvals(a)
    apart = offsets(Ω) != 0
    coupling = ifelse(apart, 1 / ifelse(apart, values - conj(values'), 1), 0)
    across = Δ - Ω * real(columnsums(conj(Ω) * Δ))
    inner = conj(coupling) * matmul(Ω', across)
    pullback = solve(Ω', matmul(inner, Ω'))
    moved = matmul(Ω, coupling * solve(Ω, matmul(Δ * (1 + 0im), Ω)))
    pushforward = moved - Ω * real(columnsums(conj(Ω) * moved))
end
@samples eigvecs([2.0 0.3 -0.5; 0.1 -1.5 0.4; 0.2 0.2 0.6])

# The rest are for a matrix that is not wide.
@general function svdvals(a)
    vectors = svdvecs(a)
    pullback = matmul(upperblock(vectors) * Δ, lowerblock(vectors)')
    pushforward = real(columnsums(conj(upperblock(vectors)) * matmul(Δ, lowerblock(vectors))))
end
@samples svdvals(reals(3, 2)), svdvals(complexes(2, 3, 2))

# U above V. The Hermitian part of U' Δ V turns the two together, and the skew part turns them apart.
# The second word has the signs that LAPACK finds for a', which is wide.
for word in (:svdvecs, :svdvecs_adjoint)
    @eval @general function $word(a)
        u = upperblock(Ω)
        v = lowerblock(Ω)
        s = svdvals(a)
        apart = offsets(v) != 0
        gaps = ifelse(apart, 0.5 / ifelse(apart, s - s', 1), 0)
        sums = 0.5 / (s + s')
        left = matmul(u', upperblock(Δ))
        right = matmul(v', lowerblock(Δ))
        alike = gaps * (left + right)
        opposed = sums * (left - right)
        inner = alike + alike' + opposed - opposed' - left / s
        pullback = matmul(matmul(u, inner) + upperblock(Δ) / s, v')
        core = matmul(u', matmul(Δ, v))
        together = gaps * (core + core')
        against = sums * (core - core')
        outside = (matmul(Δ, v) - matmul(u, core)) / s
        pushforward = stacked(matmul(u, together + against) + outside, matmul(v, together - against))
    end
end
@samples svdvecs([2.0 0.3; 0.1 -0.9; 0.7 0.2]), svdvecs_adjoint([2.0 0.3; 0.1 -0.9; 0.7 0.2])

# `axes` is the last axis. The derivative is that at constant rank, and needs no gap between singular values.
@general function pinv(a, tolerance; axes)
    s = svdvals(a)
    vectors = svdvecs(a)
    dropped = s <= tolerance * maximum(s, axes)
    inverted = ifelse(dropped, 0, 1 / ifelse(dropped, 1, s))
    Ω = matmul(lowerblock(vectors) * inverted, upperblock(vectors)')
    size = entrysum(abs(a))
    scale = ifelse(size == 0, 1, size)
    gram = matmul(Ω * scale, Ω' * scale)  # Ω Ω' itself would overflow or vanish long before the result
    small = matmul(Ω, Δ')
    inner = small - matmul(small, matmul(Ω, a)) - small'
    pullback = (matmul(Ω', inner) + matmul((Δ' - matmul(a, small)) / scale, gram) / scale, 0)
    product = matmul(Ω, Δ)
    outside = (Δ - matmul(a, product)) / scale
    leaving = product' - matmul(matmul(Ω, a), product')
    pushforward = (matmul(gram, outside') / scale + matmul(leaving - product, Ω), 0)
end
@samples pinv(reals(3, 2), 1e-6; axes = (2,)), pinv(complexes(1, 2, 1), 1e-6; axes = (3,))
