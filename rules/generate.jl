# Writes the Python for every rule and its samples. With --check, writes nothing and fails if it is stale.
#
#     julia rules/generate.jl [--check]

include("load.jl")

using DeviceRules
using DeviceRulesCore: python_module, python_samples, registry, underived_blocks, wrapped

const PACKAGE = joinpath(dirname(@__DIR__), "pysrc", "devicerules")
const GENERATED = joinpath(PACKAGE, "rules", "generated")

family(rule) = first(splitext(basename(string(rule.source.file))))

function package_init(families)
    return """
        # Generated from rules/src, do not edit.
        \"\"\"The derivative rules, one module per family. Importing this package registers them.\"\"\"

        from devicerules.core.primitive import op
        $(wrapped("from devicerules.rules.generated import ", families))

        $(wrapped("op.register", families))
        """
end

"Each generated file's text, by its path."
function generated()
    (; rules, samples) = registry(DeviceRules)
    families = sort(unique(family.(rules)))
    source(name) = python_module(filter(rule -> family(rule) == name, rules), "rules/src/$name.jl"; builtin = true)
    files = Dict(joinpath(GENERATED, "$name.py") => source(name) for name in families)
    files[joinpath(GENERATED, "__init__.py")] = package_init(sort([families; "underived"]))
    files[joinpath(GENERATED, "underived.py")] = python_module(underived_blocks(), "jl/src/language/table.jl")
    files[joinpath(PACKAGE, "testing", "rule_samples.py")] = python_samples(samples, "rules/src")
    return files
end

function main(arguments)
    arguments in ([], ["--check"]) || (println(stderr, "usage: julia rules/generate.jl [--check]"); return 2)
    files, folder = generated(), GENERATED
    current(path) = isfile(path) && replace(read(path, String), "\r\n" => "\n") == files[path]
    changed = sort(filter(!current, collect(keys(files))))
    orphans = isdir(folder) ? filter(p -> endswith(p, ".py") && !haskey(files, p), readdir(folder; join = true)) : []
    if isempty(arguments)
        foreach(path -> (mkpath(dirname(path)); write(path, files[path]); println("wrote ", relpath(path))), changed)
        foreach(path -> (rm(path); println("removed ", relpath(path))), orphans)
    elseif !isempty([changed; orphans])
        foreach(path -> println(stderr, "stale: ", relpath(path)), [changed; orphans])
        println(stderr, "Run `julia rules/generate.jl`.")
        return 1
    end
    return 0
end

exit(main(ARGS))
