# Linear systems and determinants. A number for each matrix is itself a matrix, 1 by 1.

@general function inv(a)
    pullback = -matmul(Ω', matmul(Δ, Ω'))
    pushforward = -matmul(Ω, matmul(Δ, Ω))
end
@samples inv([2.0 0.3 -0.5; 0.1 -1.5 0.4; 0.7 0.2 1.8]), inv(complexes(2, 2, 2))

@general function solve(a, b)
    pullback = (-matmul(solve(a', Δ), Ω'), solve(a', Δ))
    pushforward = (-solve(a, matmul(Δ, Ω)), solve(a, Δ))
end
@samples solve([2.0 0.3 -0.5; 0.1 -1.5 0.4; 0.7 0.2 1.8], reals(3, 2)), solve(complexes(2, 2, 2), complexes(2, 2, 1))

# These two read one triangle of `a`.
@general function solve_lower(a, b)
    inside = offsets(a) <= 0
    pullback = (ifelse(inside, -matmul(solve_upper(a', Δ), Ω'), 0), solve_upper(a', Δ))
    pushforward = (-solve_lower(a, matmul(ifelse(inside, Δ, 0), Ω)), solve_lower(a, Δ))
end
@samples solve_lower(positives(3, 3), reals(3, 2)), solve_lower(complexes(2, 2, 2), complexes(2, 2, 1))

@general function solve_upper(a, b)
    inside = offsets(a) >= 0
    pullback = (ifelse(inside, -matmul(solve_lower(a', Δ), Ω'), 0), solve_lower(a', Δ))
    pushforward = (-solve_upper(a, matmul(ifelse(inside, Δ, 0), Ω)), solve_upper(a, Δ))
end
@samples solve_upper(positives(3, 3), reals(3, 2)), solve_upper(complexes(2, 2, 2), complexes(2, 2, 1))

# The adjugate is det(a) inv(a), but it exists for a singular matrix too.
@general function det(a)
    pullback = Δ * adjugate(a)'
    pushforward = entrysum(conj(adjugate(a)') * Δ)
end
@samples det(reals(3, 3)), det(complexes(2, 2, 2)), det([1.0 2.0 0.5; 2.0 4.0 1.0; 0.3 -1.0 0.7])

@general function adjugate(a)
    pullback = copy(adjugate_slope(a, Δ')')
    pushforward = adjugate_slope(a, Δ)
end
@samples adjugate([2.0 0.3 -0.5; 0.1 -1.5 0.4; 0.7 0.2 1.8]), adjugate(complexes(2, 2, 2))

# The derivative of the adjugate in the direction e. It too exists for a singular matrix, but its own
# derivative, which is symmetric in e and f, needs the inverse.
# That is worked out for `unit`, whose determinant has size 1, so that no term overflows before the sum does.
function adjugate_bend(f)
    return :(
        (adjugate_slope(unit, $f) * entrysum(conj(inverse') * e) - matmul(adjugate_slope(unit, $f), step) +
         matmul(adjugate(unit), matmul(step, matmul($f, inverse))) -
         adjugate(unit) * entrysum(conj(step') * matmul($f, inverse))) * exp((n - 3) * logscale)
    )
end
@eval @general function adjugate_slope(a, e)
    n = real(entrysum(cast(offsets(a) == 0, eltype(a))))
    logscale = real(lowerblock(slogdet(a))) / n
    unit = a / exp(logscale)
    inverse = inv(unit)
    step = matmul(e, inverse)
    pullback = (copy($(adjugate_bend(:(Δ')))'), copy(adjugate_slope(a, Δ')'))
    pushforward = ($(adjugate_bend(:Δ)), adjugate_slope(a, Δ))
end
@samples adjugate_slope([2.0 0.3 -0.5; 0.1 -1.5 0.4; 0.7 0.2 1.8], reals(3, 3))
@samples adjugate_slope([2.0 0.3im -0.5; 0.1im -1.5 0.4; 0.7 0.2 1.8im], complexes(3, 3))

# The sign above the logarithm. The imaginary part of tr(inv(a) Δ) turns the one; the real part adds to the other.
@general function slogdet(a)
    turn = conj(upperblock(Ω)) * upperblock(Δ)
    pullback = (turn - real(turn) + real(lowerblock(Δ))) * inv(a)'
    change = entrysum(conj(inv(a)') * Δ)
    growth = cast(real(change), eltype(a))
    pushforward = stacked(upperblock(Ω) * (change - growth), growth)
end
@samples slogdet([2.0 0.3 -0.5; 0.1 -1.5 0.4; 0.7 0.2 1.8]), slogdet(complexes(2, 2, 2))
