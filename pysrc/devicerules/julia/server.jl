# What Python can ask of Julia. It needs only standard libraries.
module DeviceRulesBridge

import LinearAlgebra

include("wire.jl")

const FILES = Dict{String,Module}()
const PATHS = Set{Symbol}()
const FUNCTIONS = Dict{Any,Any}()
const PULLBACKS = Dict{Int,Any}()

"Where a name is found if no included file has it."
const PRELUDE = Module(:Prelude)

"The reply to a request: `(nothing, result)`, or `((message, file, line), nothing)`."
function respond(@nospecialize(request))
    released, command, arguments = request
    foreach(handle -> delete!(PULLBACKS, handle), released)
    try
        result = Base.invokelatest(COMMANDS[command], arguments...)
        return Base.invokelatest(encode, (nothing, result))
    catch failure
        return encode((Base.invokelatest(located, failure, catch_backtrace()), nothing))
    end
end

"An exception's message, and the innermost line of an included file that it came through."
function located(failure, trace)
    frames = stacktrace(trace)
    frame = findfirst(frame -> frame.file in PATHS, frames)
    source = frame === nothing ? nothing : frames[frame]
    while failure isa LoadError
        frame === nothing && (source = failure)
        failure = failure.error
    end
    if nameof(typeof(failure)) === :RuleError
        return failure.message, string(failure.source.file), failure.source.line
    end
    message = sprint(showerror, failure; context = :limit => true)
    return source === nothing ? (message, nothing, nothing) : (message, string(source.file), source.line)
end

function start(loader)
    VERSION >= v"1.10" || error("this is Julia $VERSION, and 1.10 or later is needed")
    Base.include(PRELUDE, loader)
    Core.eval(PRELUDE, :(using DeviceRules, LinearAlgebra; using DeviceRules: op))
    @eval import DeviceRules, DeviceRulesCore
    return nothing
end

"Run a file. Returns the Python for its rules, and whether that depends on its text alone."
function load(key, path, text)
    mod, alone = Module(:UserRules), Ref(true)
    function include_other(other)
        alone[] = false
        return Base.include(mod, joinpath(dirname(path), other))
    end
    Core.eval(mod, :(using DeviceRules; const include = $include_other))
    push!(PATHS, Symbol(path))
    include_string(mod, text, path)
    FILES[key] = mod
    empty!(FUNCTIONS)
    rules = DeviceRulesCore.registry(mod).rules
    alone[] &= all(rule -> rule.source.file === Symbol(path), rules)
    return DeviceRulesCore.python_module(rules, "a rule file"), alone[]
end

"What `name` means in the files with these keys, in `Main`, or as `Package.name`."
function lookup(keys, name)
    head, rest... = Symbol.(split(name, '.'))
    modules = Module[(FILES[key] for key in keys)..., Main, PRELUDE]
    owner = findfirst(mod -> head in names(mod; all = true) && isdefined(mod, head), modules)
    owner === nothing && (owner = findfirst(mod -> isdefined(mod, head), modules))
    if owner === nothing && (isempty(rest) || Base.find_package(string(head)) === nothing)
        error("`$head` is not defined. Include the file that defines it, or write `Package.name`.")
    end
    root = owner === nothing ? Base.require(Main, head) : getglobal(modules[owner], head)
    return Base.invokelatest(foldl, getproperty, rest; init = root)
end

named(keys, name) = get!(() -> lookup(keys, name), FUNCTIONS, (keys, name))
find(keys, name) = (FUNCTIONS[keys, name] = lookup(keys, name); nothing)

copied(x) = x isa Borrowed ? Array(x) : x isa Tuple ? map(copied, x) : x

"`run(args, keywords)`. If no method takes borrowed arrays, it gets each as an `Array`."
function attempt(run, args, keywords)
    pairs(keywords) = (Symbol(key) => value for (key, value) in keywords)
    result = try
        run(args, pairs(keywords))
    catch failure
        failure isa Union{MethodError,TypeError} || rethrow()
    end
    return result isa Some ? result : run(copied(args), pairs(copied(keywords)))
end

function call(keys, name, args, keywords)
    f = named(keys, name)
    return something(attempt((args, keywords) -> Some(Base.invokelatest(f, args...; keywords...)), args, keywords))
end

"Our `rrule` or ChainRulesCore's, as a `Some`; or `nothing`."
function stated(f, args, keywords)
    result = DeviceRules.rrule(f, args...; keywords...)
    if result === nothing
        result = DeviceRulesCore.foreign_rrule(Val(:ChainRulesCore), f, args...; keywords...)
    end
    return result === nothing ? nothing : Some(result)
end

# Our rules reach the functions of Base and LinearAlgebra by tracing them.
function traced(f, args, keywords)
    value, back = DeviceRules.pullback((xs...) -> f(xs...; keywords...), args...)
    return Some((value, Δ -> (nothing, map(dx -> something(dx, DeviceRules.NoTangent()), back(Δ))...)))
end

function rrule(handle, keys, name, args, keywords)
    f = named(keys, name)
    by(method) = attempt((args, keywords) -> Base.invokelatest(method, f, args, keywords), args, keywords)
    result = by(stated)
    if result === nothing && Base.find_package("ChainRules") !== nothing
        Base.require(Main, :ChainRules)
        result = by(stated)
    end
    if result === nothing && f isa Function && Base.moduleroot(parentmodule(f)) in (Base, Core, LinearAlgebra)
        result = by(traced)
    end
    if result === nothing
        types = join(map(x -> typeof(copied(x)), args), ", ")
        error("it has no `rrule` for ($types). Add a method to `DeviceRules.rrule` or `ChainRulesCore.rrule`.")
    end
    value, back = something(result)
    PULLBACKS[handle] = (back, length(args))
    return value
end

"The cotangents of the arguments at `positions`, which count from zero. A zero is `nothing`."
function pull(handle, Δ, positions)
    back, count = PULLBACKS[handle]
    Δ isa Tuple && (Δ = map(part -> something(part, DeviceRules.NoTangent()), Δ))
    cotangents = back(copied(Δ))  # the tape reuses its buffers, and a pullback may return its argument
    if !(cotangents isa Tuple && length(cotangents) == count + 1)
        error("its pullback must return a tuple of $(count + 1): `NoTangent()`, then a cotangent for each argument")
    end
    return map(positions) do position
        cotangent = DeviceRules.unthunk(cotangents[position+2])
        cotangent isa DeviceRules.AbstractZero && return nothing
        cotangent isa Union{Number,AbstractArray} && return cotangent
        error("its pullback gave a $(typeof(cotangent)) for argument $(position + 1), not a number or an array")
    end
end

const COMMANDS = Dict{String,Function}(string(f) => f for f in (start, load, find, call, rrule, pull))

end

# A child process serves. For juliacall, this file's value is the function that takes a request.
abspath(PROGRAM_FILE) == (@__FILE__) ? DeviceRulesBridge.serve() : DeviceRulesBridge.exchange
