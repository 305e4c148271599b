# The tests that need only standard libraries.
#
#     julia rules/test/runtests.jl [--compiled] [--full] [name...]
#
# With --full, the long sweeps run whole, and not as a sample.

# The arrays are tiny and nearly every line runs once, so interpreting is ten times quicker than compiling.
if Base.JLOptions().compile_enabled == 1 && !("--compiled" in ARGS)
    command = `$(Base.julia_cmd()) --compile=min --project=$(Base.active_project()) $(@__FILE__) $ARGS`
    exit(success(pipeline(command; stdout, stderr)) ? 0 : 1)
end

include("setup.jl")

const FILES = ["language", "protocol", "rules", "gradient", "arguments", "special_values", "mutation",
    "nesting", "wrappers", "factorisations", "layers", "testing", "docs"]
const CHOSEN = setdiff(ARGS, ["--compiled", "--full"])
CHOSEN ⊆ FILES || error("choose among $(join(FILES, ", "))")

@testset verbose = true "DeviceRules" begin
    @testset "$name" for name in (isempty(CHOSEN) ? FILES : CHOSEN)
        include("$name.jl")
    end
end
