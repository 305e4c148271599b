# LinearAlgebra's wrappers keep their values, types and costs.

const WRAPPERS = [x -> Diagonal(x[:, 1]), UpperTriangular, LowerTriangular, UnitUpperTriangular, Symmetric,
    x -> Hermitian(x, :L), x -> SymTridiagonal(x[:, 1], x[2:3, 2]), x -> Bidiagonal(x[:, 1], x[2:3, 2], :L)]

wrapperof(y) = nothing
wrapperof(y::Union{Diagonal,LinearAlgebra.AbstractTriangular,LinearAlgebra.HermOrSym}) = nameof(typeof(y))

"Test `f` along one direction, and that its result has the wrapper that it has alone."
function check_wrapped(f, upload)
    found = Ref{Any}()
    value, (g,) = withgradient(x -> (y = f(x); found[] = wrapperof(y); weighed(y)), upload(GENERAL))
    v = direction(GENERAL)
    @test value ≈ weighed(f(GENERAL)) && found[] === wrapperof(f(GENERAL))
    @test dot(host(g), v) ≈ slope(t -> weighed(f(GENERAL + t * v))) rtol = 1e-6 atol = 1e-7
end

const OF_ONE_MATRIX = @cases begin
    x'
    -x
    2x
    x / sum(x)
    x .* sum(x)
    sin.(x)
    cos.(x)
    x + I
    2I - x
    x^2
    inv(x)
    exp(x)
    copy(x)
    triu(x)
    (sum(x), sum(abs2, x), sum(x; dims = 1), maximum(x), mean(x), std(x), norm(x), norm(x, 1), opnorm(x, 1))
    (tr(x), det(x), logabsdet(x)[1], diag(x), diag(x, 1), x[:, 2], x[1:2, :], dot(x, x), [x x], vcat(x, x))
end

@testset "$text of wrapper $i" for (i, (text, f)) in sampled(collect(Iterators.product(1:6, OF_ONE_MATRIX)), 25)
    check_wrapped(f ∘ WRAPPERS[i], Strict)
end

const OPERANDS = [WRAPPERS; identity; adjoint; x -> view(x, :, :); x -> x[:, 1]; x -> x[:, 1]'; x -> transpose(x[:, 1])]

const BINARY = (*, +, -, \, /, dot, kron)

@testset "no pair is ambiguous" begin
    plain, traced = [typeof(f(GENERAL)) for f in OPERANDS], []
    gradient(x -> (append!(traced, [typeof(f(x)) for f in OPERANDS]); 0.0), GENERAL)
    for f in BINARY, (As, Bs) in ((traced, plain), (plain, traced), (traced, traced))
        missed = [(i, j) for i in eachindex(plain), j in eachindex(plain)
                  if hasmethod(f, (plain[i], plain[j])) && !hasmethod(f, (As[i], Bs[j]))]
        @test (f, missed) == (f, [])
    end
end

const PAIRS = [(f, i, j, constant) for f in BINARY for i in eachindex(OPERANDS)
               for j in eachindex(OPERANDS) for constant in 0:2]

@testset "$f of operands $i and $j, constant $constant" for (f, i, j, constant) in sampled(PAIRS, 40)
    g(x) = f(OPERANDS[i](constant == 1 ? GENERAL : x), OPERANDS[j](constant == 2 ? GENERAL' .+ 0 : x .^ 3))
    isdefined = try
        all(isfinite, g(GENERAL))
    catch problem
        problem isa Union{DimensionMismatch,MethodError,ArgumentError} ? false : rethrow()
    end
    isdefined && check_wrapped(g, copy)
end

@testset "$text" for (text, f) in @cases begin
    eigvals(Diagonal(x[:, 1])), eigen(Diagonal(x[:, 1])).vectors, eigvals(UpperTriangular(x)), eigvals(2Diagonal(x[:, 1]))
    parent(LowerTriangular(x)), Symmetric(x).data, Diagonal(x[:, 1]).diag, Matrix(Symmetric(x))
    cholesky(Diagonal(x[:, 1])).U, sqrt(Diagonal(x[:, 1])), log(Symmetric(x * x')), svdvals(Diagonal(x[:, 1]))
    Diagonal(x[:, 1]) .+ (x[1] - 2), Tridiagonal(x[1:2, 1], [1.0, 2, 3], x[2:3, 3]) * x
    (U = UpperTriangular(x); U[1, 2] = U[1, 1]^2; U .*= 2; x)
end
    check(weighed ∘ f, GENERAL, copy)
end

@testset "a diagonal of a million elements" begin
    n = 10^6  # as a dense matrix it would take 8 TB
    script = """
        include($(repr(joinpath(@__DIR__, "..", "load.jl"))))
        using DeviceRules, LinearAlgebra
        function f(v)
            D = 2 * Diagonal(v) * Diagonal(v)' + I
            sum(D * v) + sum(D \\ v) + logdet(D) + tr(inv(D)) + sum(sum(D; dims = 1)) + sum(sqrt(D)) + norm(D)
        end
        print(all(isfinite, gradient(f, ones($n))[1]))"""
    @test read(`$(Base.julia_cmd()) --compile=yes -O0 -e $script`, String) == "true"
end

@testset "a wrapper as an argument is dense" begin
    @test gradient(x -> sum(x * GENERAL), Diagonal(ones(3))) == gradient(x -> sum(x * GENERAL), Matrix(1.0I, 3, 3))
    @test_throws "pass its `parent`" gradient(x -> sum(parent(x)), Symmetric(GENERAL))
    @test gradient(row -> real(row * [1.0, 2im]), [1.0im, 2.0]') == ([1 -2im],)
    @test_throws "pass its `parent`" gradient(x -> eigvals(2x)[1], Diagonal([2.0, 1.0]))
end
