# From the IR to Julia methods.

"A derivative's formula, with only the values that it names. It is called as `formula(Δ, saved...)`."
struct Derivative{F,S<:Tuple}
    formula::F
    saved::S
    symbolic::Bool  # whether the result is a cotangent that adds itself into a buffer
end

"The formula that is only `Δ`, which needs no kernel."
unchanged(Δ) = Δ

"`Val(:elementwise)`, `Val(:linear)` or `Val(:general)`; `nothing` for a function without a rule."
form(f) = nothing

"How many of the last arguments of `f` are statics."
function nstatics end

"`pullbacks(f, Ω, operands, statics)`: a `Derivative` or `nothing` for each operand."
function pullbacks end

"Like `pullbacks`, for the forward mode of a general rule."
function pushforwards end

# The real floating type that literals take, so that `0.5` does not widen a Float32.
literaltype(operands...) = float(real(promote_type(map(plaintype ∘ eltype, operands)...)))
literal(T::Type, x::Real) = convert(T, x)
literal(T::Type, x::Complex) = convert(Complex{T}, x)

identifier(node::Name) = node.name
identifier(node::LikeOf) = Symbol(node.name, :_like)

# An elementwise formula is scalar code, which the caller broadcasts as one kernel.
inlining(rule::Rule) = rule.form === :elementwise ? Expr(:meta, :inline) : nothing
standin(rule::Rule, name::Symbol) = rule.form === :elementwise ? name : :($Like($name))

# `caller` is what calls each word. That of a derivative also takes values that carry a further derivative.
julia(node::Union{Name,LikeOf}, caller::Function) = identifier(node)
julia(node::Literal, caller::Function) = node.value isa Integer ? node.value : :($literal(_T, $(node.value)))
function julia(node::Call, caller::Function)
    f = node.own ? node.word : Primitive{node.word}()
    args = [julia(arg, caller) for arg in node.args]
    isbytype(node) && return Expr(:if, args...)
    return Expr(:call, caller, f, args...)
end

function julia(formula::Formula, rule::Rule, caller::Function)
    locals = (:(local $name = $(julia(node, caller))) for (name, node) in formula.locals)
    return Expr(:block, rule.source, locals..., julia(formula.result, caller))
end

"The code for a `Derivative`. That of its formula is added to `definitions`."
function julia_derivative(formula::Union{Formula,Nothing}, rule::Rule, definitions::Vector{Any})
    formula === nothing && return nothing
    formula.result == Name(:Δ) && return :($Derivative($unchanged, (), false))
    reads = filter(!=(Name(:Δ)), formula.reads)
    saved = [read isa LikeOf ? standin(rule, read.name) : read.name for read in reads]
    name = gensym(rule.name)
    push!(definitions, :(function $name(Δ, $((identifier(read) for read in reads)...))
        $(inlining(rule))
        local _T = $literaltype(Δ)
        $(julia(formula, rule, rule.form === :elementwise ? element : whole))
    end), :($unlimited($methods($name))))
    symbolic = any(word -> isword(formula.result, word), (:fill, :ondiagonal, :onindex))
    return :($Derivative($name, ($(saved...),), $symbolic))
end

function julia_derivatives(method::Symbol, formulas, rule::Rule, self)
    definitions = []
    derivatives = [julia_derivative(formula, rule, definitions) for formula in formulas]
    operands = rule.variadic ? only(rule.operands) : Expr(:tuple, rule.operands...)
    body = rule.variadic ? :($ntuple(position -> $(only(derivatives)), $length($operands))) :
           Expr(:tuple, derivatives...)
    return [definitions; :(Base.@inline $DeviceRulesCore.$method($self, Ω, $operands, ($(rule.statics...),)) = $body)]
end

function julia_value(rule::Rule, self)
    method = rule.form === :elementwise ? :scalar : :evaluate
    likes = (:($(identifier(r)) = $(standin(rule, r.name))) for r in rule.value.reads if r isa LikeOf)
    return :(function $DeviceRulesCore.$method($self, $(rule.operands...), $(rule.statics...))
        $(inlining(rule))
        local _T = $literaltype($(rule.operands...))
        $(likes...)
        return $(julia(rule.value, rule, getglobal(DeviceRulesCore, method)))
    end)
end

"The code that a rule macro expands to. A user's rule gets a function of its own; a built-in one is `op.name`."
function define(form::Symbol, ex, mod::Module, source::LineNumberNode)
    rule = parse_rule(form, ex, mod, source)
    push!(filter!(known -> known.name !== rule.name, registry(mod).rules), rule)
    f = isbuiltin(mod) ? Primitive{rule.name}() : rule.name
    self = :(_f::$typeof($f))
    code = Expr(:block, source)
    if !isbuiltin(mod)
        type = Symbol("#rule#", f)
        push!(code.args, :(struct $type <: $Operation end), :(Base.@__doc__ const $f = $type()))
    end
    rule.value === nothing || push!(code.args, julia_value(rule, self))
    form === :general && append!(code.args, julia_derivatives(:pushforwards, rule.pushforwards, rule, self))
    append!(code.args, julia_derivatives(:pullbacks, rule.pullbacks, rule, self))
    push!(code.args,
        :($DeviceRulesCore.definition($self) = $rule),
        :($DeviceRulesCore.form($self) = $(Val(form))),
        :($DeviceRulesCore.nstatics($self) = $(length(rule.statics))),
        f)
    return esc(code)
end
