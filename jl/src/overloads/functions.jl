# Functions of a traced matrix. They are made of products and solves, and so have derivatives at ties too.

# Higham's scaling and squaring: below a norm of 5.37, the Padé approximant of degree 13 is exact to rounding.
function exponential(x::TracedMatrix)
    norm1 = maximum(sum(abs, primal(x); dims = 1))
    squarings = ceil(Int, log2(max(norm1 / 5.37, 1)))
    scaled = x / oftype(norm1, 2)^squarings
    pade(y) = foldl((p, k) -> p * y * oftype(norm1, (14 - k) / (k * (27 - k))) + I, 13:-1:1; init = zero(y) + I)
    return foldl((y, _) -> y * y, 1:squarings; init = pade(-scaled) \ pade(scaled))
end

distance(a, b) = maximum(sum(abs, primal(a) .- primal(b); dims = 1))

"Denman and Beavers' iteration. It needs every eigenvalue to be off the negative real axis and zero."
function iteratedroot(a::TracedMatrix)
    T = real(plaintype(eltype(a)))
    y, z, isnear = a, zero(a) + I, false
    # Each step squares the error, so a step past convergence doubles the count of right derivatives.
    remaining = 1 + ndigits(order(current(a).node); base = 2)
    for _ in 1:100
        scale = isnear ? one(T) : T(exp(-sum(m -> primal(first(logabsdet(lifted(primal(m))))), (y, z)) / 2size(a, 1)))
        before = y
        y, z = (scale * y + inv(z) / scale) / 2, (scale * z + inv(y) / scale) / 2
        change = distance(y, before) / distance(y, false)
        isnear |= change < 0.01
        (remaining -= change < sqrt(eps(T))) == 0 && return y
    end
    throw(ArgumentError("the square root of this matrix is too ill-conditioned to differentiate"))
end

"""
`f(a * cis(-θ), θ)`, for an angle that turns any eigenvalue off the negative real axis, and none across it.
Without such an eigenvalue the angle is `false`, so that a real matrix stays real.
"""
function principal(f, a::TracedMatrix)
    values = Array(primal(eigvals(lifted(primal(a)))))
    any(iszero, values) && throw(ArgumentError("a singular matrix's root or logarithm has no derivative"))
    angles = [isreal(λ) ? angle(real(λ)) : angle(λ) for λ in values]
    any(λ -> isreal(λ) && real(λ) < 0, values) || return f(a, false)
    θ = (minimum(angles) + π) / 2
    return f(a * cis(-θ), θ)
end

squareroot(a::TracedMatrix) = principal((a, θ) -> θ === false ? iteratedroot(a) : iteratedroot(a) * cis(θ / 2), a)

# Roots bring it near 1, where the series of 2 atanh((a - 1) / (a + 1)) gains a factor of 49 with each term.
function logarithm(a::TracedMatrix)
    return principal(a) do a, θ
        unit, roots = zero(a) + I, 0
        while distance(a, unit) > 0.25
            a, roots = iteratedroot(a), roots + 1
        end
        z = (a + I) \ (a - I)
        square, T = z * z, real(plaintype(eltype(a)))
        y = z * foldr((k, rest) -> square * rest + inv(T(k)) * I, 1:2:25; init = zero(a)) * T(2)^(roots + 1)
        θ === false ? y : y + θ * im * I
    end
end

"`g` of the dense matrix, in the wrapper that LinearAlgebra's `f` gives, unless that is real and this is not."
function matrixfunction(f, g, x)
    y = g(square_matrix(x))
    isunlike = (eltype(x) <: Real && eltype(y) <: Complex) || (x isa Hermitian && !isnearlyhermitian(y))
    return isunlike ? y : rewrapped(y, f, x)
end
isnearlyhermitian(y) = distance(y, y') <= sqrt(eps(real(plaintype(eltype(y))))) * distance(y, false)

narrowedas(a, y) = eltype(a) <: Real ? real(y) : y

for (f, g) in (exp => exponential, sqrt => squareroot, log => logarithm,
    cosh => a -> (exponential(a) + exponential(-a)) / 2, sinh => a -> (exponential(a) - exponential(-a)) / 2,
    cos => a -> narrowedas(a, cosh(im * a)), sin => a -> narrowedas(a, -im * sinh(im * a)),
    tanh => a -> cosh(a) \ sinh(a), tan => a -> narrowedas(a, -im * tanh(im * a)), cis => a -> exponential(im * a))
    claim(x -> matrixfunction(f, g, x), f, (Full,))
end

function raised(x, p::Number)
    x isa Diagonal && return Diagonal(x.diag .^ p)
    iswhole = p isa Real && !(p isa Carrier) && isinteger(p)
    return matrixfunction(a -> a^primal(p), a -> iswhole ? power(a, Integer(p)) : exponential(p * logarithm(a)), x)
end
claim(raised, ^,
    (WholeMatrix, Integer), (AnyMatrix, Union{AbstractFloat,Rational}), (Matrix{<:Plain}, Carrier))

Base.sincos(x::TracedMatrix) = (sin(x), cos(x))
claim((b, x) -> exp(log(b) * x), ^, (Real, TracedMatrix))

"`a x + x b + c = 0` as one linear system, whose matrix is the square of the size of `x`."
function traced_sylvester(a, b, c)
    length(c) <= 4096 || throw(ArgumentError("under `gradient`, `sylvester` and `lyap` take at most 4096 unknowns"))
    a, b = square_matrix(lifted(a)), square_matrix(lifted(b))
    return -reshape((kron(zero(b) + I, a) + kron(transpose(b), zero(a) + I)) \ vec(lifted(c)), size(c))
end
let kinds = (AnyMatrix, AbstractMatrix)
    claim(traced_sylvester, sylvester, collect(Iterators.product(kinds, kinds, kinds))[1:end-1]...)
end
claim((a, c) -> traced_sylvester(a, a', c), lyap, either(AnyMatrix, AbstractMatrix)...)
