import SpecialFunctions as SF

@testset "SpecialFunctions: $text" for (text, f) in @cases begin
    SF.erf(x) + SF.erfc(2x) + SF.erfcx(x) + SF.erfcx(x + 30) + SF.logerfc(x) + SF.logerfc(x + 5)
    SF.gamma(x) + SF.gamma(x - 2) + SF.loggamma(x) + SF.logabsgamma(x - 1)[1]
    SF.digamma(x) + SF.trigamma(x) + SF.trigamma(x - 3) + SF.polygamma(2, x)
    SF.beta(x, 2) + SF.logbeta(1.5, x) + SF.beta(x, x - 1)
    SF.erfinv(x) + SF.erfcinv(x / 1000) + SF.invdigamma(x)
    SF.besselj(2, x) + SF.besselk(0.5, x) + SF.dawson(x) + SF.airyai(x)
end
    check(x -> sum(f.(x)) + f(x[1]), [0.3, 0.6], copy; order = 2)
end

@testset "SpecialFunctions on the device" begin
    x = Survey.V
    @test Array(only(gradient(x -> sum(SF.erf.(x)), single(x)))) ≈ 2 / sqrt(π) .* exp.(-x .^ 2)
    @test_throws DomainError gradient(SF.loggamma, -0.5)
end
