include("survey.jl")

@testset "survey on the strict array" begin
    @test length(Survey.ENTRIES) == 102
    @testset "$(entry.text)" for entry in Survey.ENTRIES
        x, f = Survey.on(Strict, entry)
        (g,) = gradient(f, x)
        @test typeof(g) === typeof(x)
        @test Array(g) ≈ Survey.expected(entry) rtol = 1e-4
    end
end
