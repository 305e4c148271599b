# Products of many factors. A derivative is a product of the other factors, and must survive a zero among
# them, and a whole product that overflows or vanishes.

"The condition that a number has neither overflowed nor vanished."
inrange(x) = :(isfinite(abs($x) + 1 / abs($x)))

"""
The lines that find `others`: for each factor in `v`, `start` times the other factors of its group.
`total(a)` and `product(first, a)` spell a group's sum and product.
"""
other_factors(v, start, total, product) = quote
    # One other zero is written as the sum of the other zeros, which keeps the second derivative.
    iszero = cast($v == 0, eltype(x))
    nonzero = ifelse($v == 0, 1, $v)
    zero = ifelse($v == 0, $v, 0)
    zerocount = real($(total(:iszero)) - iszero)
    zeroproduct = ifelse(zerocount == 0, 1, ifelse(zerocount == 1, $(total(:zero)) - zero, 0))

    # Dividing by a factor far smaller than all the rest would cancel the second derivative to noise.
    smallness = 1 / abs(nonzero)
    least = 2smallness > real($(total(:smallness)))
    whole = $(product(:x, :nonzero))
    divided = ifelse(least, $(product(:x, :(ifelse(least, 1, nonzero)))), whole / nonzero)

    # Out of range, a factor is a power of four and a number near 1, whose logarithms add up accurately.
    quads = round(log(abs(nonzero)) / log(4))
    shrink = exp2(-quads)
    logs = log(abs(nonzero * shrink * shrink))
    rest = real($(total(:logs))) - logs
    carry = round(rest / log(4))
    half = exp2(real($(total(:quads))) - quads + carry)
    signs = $(product(:(full(1, x)), :(sign(nonzero)))) / sign(nonzero)
    rebuilt = signs * exp(rest - carry * log(4)) * half * $start * half

    lost = isfinite(rest) & !($(inrange(:whole)) & $(inrange(:divided)))
    nonzeros = ifelse(lost, rebuilt, divided)
    others = ifelse(lost & ((zerocount > 0) | ($start == 0)) & !isfinite(rebuilt), 0, nonzeros * zeroproduct)
end

"The tangent times other factors. One that does not move adds nothing, even if they have overflowed."
moved(factors) = :(Δ * ifelse((Δ == 0) & !isfinite($factors), 0, $factors))

@eval @general function prod(x; axes)
    $(other_factors(:x, 1, a -> :(sum($a, axes)), (_, a) -> :(prod($a, axes))))
    pullback = Δ * conj(others)
    pushforward = sum($(moved(:others)), axes)
end
@samples prod(reals(2, 3); axes = nothing), prod(complexes(2, 3); axes = (2,))
@samples prod([0.0 2.0 3.0; 0.0 1.5 0.0; 0.0 0.0 0.0]; axes = (2,))

@eval @general function mulindex(x, v; index)
    $(other_factors(:v, :(x[index]),
        a -> :(addindex(full(0, x), cast($a, eltype(x)), index)[index]),
        (first, a) -> :(mulindex($first, $a, index)[index])))
    pullback = (mulindex(Δ, conj(v), index), Δ[index] * conj(others))
    pushforward = (mulindex(Δ, v, index), addindex(full(0, x), $(moved(:others)), index))
end
@samples mulindex(reals(3, 2), reals(4, 2); index = ([3, 1, 3, 3], :))
@samples mulindex(complexes(3), complexes(4); index = ([3, 1, 3, 3],))
@samples mulindex([2.0, 0.0, 1.5], [0.0, 3.0, 0.0, 0.0, 2.0, 0.5]; index = ([1, 1, 3, 3, 3, 2],))

# Each result sums the earlier elements of b, each times the elements of a in between: y ← a y + b, from 0.
@general function recurrence(a, b; axis)
    back = reverse(recurrence(reverse(conj(a), axis), reverse(Δ, axis), axis), axis)
    pullback = (conj(Ω) * back, back)
    pushforward = (recurrence(a, Δ * Ω, axis), recurrence(a, Δ, axis))
end
@samples recurrence(reals(2, 4), reals(2, 4); axis = 2), recurrence(complexes(4), complexes(4); axis = 1)

# The factors before, times those after. It divides only where those after are out of range by themselves.
@eval @general function cumprod(x; axis)
    before = previous(Ω, axis)
    after = Δ + reverse(recurrence(reverse(conj(x), axis), reverse(Δ * conj(x), axis), axis), axis)
    direct = ifelse((before == 0) & isinf(after), 0, conj(before) * after)
    divided = reverse(cumsum(reverse(Δ * conj(Ω), axis), axis), axis) / conj(x)
    pullback = ifelse((x == 0) | $(inrange(:after)) | !isfinite(divided), direct, divided)
    change = $(moved(:before))
    pushforward = change + x * recurrence(x, change, axis)
end
@samples cumprod(reals(2, 4); axis = 2), cumprod(complexes(4); axis = 1), cumprod([2.0, 0.0, 1.5, 0.0]; axis = 1)
