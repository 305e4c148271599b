# Every `julia` block in the manual runs, and a line `expression  # value` must hold.

const DOCS = joinpath(@__DIR__, "..", "..", "docs")

@testset "$page" for page in ("julia.md", "writing-rules.md", "regression-suite.md")
    sandbox = Module()
    blocks = [m[1] for m in eachmatch(r"```julia\n(.*?)```"s, read(joinpath(DOCS, page), String))]
    # These need a network or other packages, and are run by the installation and ecosystem tests.
    filter!(block -> !occursin(r"using (Pkg|Zygote|DifferentiationInterface)", block), blocks)
    claims = 0
    for block in blocks
        claims += count(r"^\S.*  # [-(\[\d].*$"m, block)
        Core.eval(sandbox, :(using Test))
        include_string(sandbox, replace(block, r"^(\S.*?)  # ([-(\[\d].*)$"m => s"@test (\1) == (\2)"), page)
    end
    @test claims > 0
end

@testset "the exported names are fixed" begin
    @test Set(string.(names(DeviceRules))) == Set(split("""
        DeviceRules gradient withgradient pullback jacobian hessian byrule tr
        @elementwise @linear @general @samples test_rule test_gradient"""))
    @test names(DeviceRules.DeviceRulesCore) == [:DeviceRulesCore]
end
