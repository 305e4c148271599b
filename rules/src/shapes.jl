# The engine gives every cotangent its operand's shape and element type, which is all that three of
# these adjoints need.

@linear copy(x) = Δ
@samples copy(reals(2, 3))

@linear cast(x; dtype) = Δ
@samples cast(reals(2, 3); dtype = ComplexF64), cast(reals(3); dtype = Float64)

@linear broadcast(x; shape) = Δ
@samples broadcast(reals(1, 3); shape = (2, 3)), broadcast(complexes(); shape = (2, 3))

@linear reshape(x; shape) = reshape(Δ, size(x))
@samples reshape(reals(2, 3); shape = (3, 1, 2)), reshape(complexes(1, 1); shape = ())

@linear permutedims(x; order) = permutedims(Δ, invperm(order))
@samples permutedims(reals(2, 3, 4); order = (3, 1, 2)), permutedims(complexes(2, 3); order = (2, 1))

@linear reverse(x; axis) = reverse(Δ, axis)
@samples reverse(reals(2, 3); axis = 2)

# `places` holds the index of each operand in the result.
@linear concatenate(xs...; axis, places) = Δ[places[position]]
@samples concatenate(reals(2, 1), reals(2, 3), reals(2, 2); axis = 2, places = ((:, 1:1), (:, 2:4), (:, 5:6)))
