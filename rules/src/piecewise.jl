@linear ifelse(condition, x, y) = (nothing, masked(Δ, condition), masked(Δ, !condition))
@samples ifelse([true false true; false false true], reals(2, 3), reals(1, 3))
@samples ifelse([true, false, true], complexes(3), reals())

# Ties share evenly. An operand loses only if it compares so, and a NaN never does.
@elementwise max(x, y) = (ifelse(x < y, 0, ifelse(x == y, 0.5, 1)), ifelse(y < x, 0, ifelse(x == y, 0.5, 1)))
@samples max(reals(2, 3), reals(1, 3)), max(reals(2, 3), 0.0)

@elementwise min(x, y) = (ifelse(x > y, 0, ifelse(x == y, 0.5, 1)), ifelse(y > x, 0, ifelse(x == y, 0.5, 1)))
@samples min(reals(2, 3), reals(1, 3)), min(0.0, reals(2, 3))

# On a bound, x takes the whole derivative. Crossed bounds give `high`.
@elementwise function clip(x, low, high)
    Ω = min(max(x, low), high)
    (ifelse((x < low) | (x > high), 0, 1),
     ifelse((x < low) & (low <= high), 1, 0),
     ifelse((x > high) | (low > high), 1, 0))
end
@samples clip(reals(2, 3), -1.0, positives(1, 3)), clip(reals(3), 1.0, -1.0)

@elementwise floor(x) = 0
@samples floor(reals(2, 3))

@elementwise ceil(x) = 0
@samples ceil(reals(2, 3))

@elementwise trunc(x) = 0
@samples trunc(reals(2, 3))

@elementwise round(x) = 0
@samples round(reals(2, 3))

# The quotient is recovered from Ω, since x / y can round to the other side of an integer.
@elementwise mod(x, y) = (1, -round((x - Ω) / y))
@samples mod(reals(2, 3; from = -6, to = 6), positives(1, 3))

@elementwise rem(x, y) = (1, -round((x - Ω) / y))
@samples rem(reals(2, 3; from = -6, to = 6), positives(1, 3))
