# The rules that each module has defined, and what a name in a formula refers to.

"The `Rule` of a primitive or of a function that a rule macro defined, or `nothing`."
definition(f) = nothing

function Word(rule::Rule, own::Bool)
    slots = "v"^length(rule.operands) * "s"^length(rule.statics)
    return Word(rule.name, slots, rule.form === :elementwise ? :elementwise : :composite, own)
end

# DeviceRules extends the vocabulary. Any other module gets functions of its own.
isbuiltin(mod::Module) = nameof(mod) === :DeviceRules

"The rules and samples of one module, in order of definition."
struct Registry
    rules::Vector{Rule}
    samples::Vector{Any}
end

const REGISTRY = Symbol("#devicerules")

function registry(mod::Module)
    if !Base.invokelatest(isdefined, mod, REGISTRY)
        Core.eval(mod, :(const $REGISTRY = $(Registry(Rule[], []))))
    end
    return Base.invokelatest(getglobal, mod, REGISTRY)::Registry
end

"The word that `spelling` with `count` arguments means in `mod`, or `nothing`."
function lookup(mod::Module, spelling::Symbol, count::Int)
    if !isbuiltin(mod)
        for rule in registry(mod).rules
            rule.name === spelling && return Word(rule, true)
        end
    end
    haskey(NATIVE, (spelling, count)) && return NATIVE[spelling, count]
    rule = Base.invokelatest(definition, Primitive{spelling === :clamp ? :clip : spelling}())
    return rule === nothing || rule.value === nothing ? nothing : Word(rule, false)
end
