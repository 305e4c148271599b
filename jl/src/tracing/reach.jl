# What the user's code behind a function does, as far as its text shows. Traced values cannot see a global being
# read, nor a test of their type. Only the code of the function's own package, and of `Main`, is read.

"The methods that a call may run, and the globals that they name."
mutable struct Reach
    const arguments::DataType
    const world::UInt
    const home::Module
    const visited::Base.IdSet{Any}
    const globals::Set{GlobalRef}
    writes::Bool    # whether it may write to an array
    acts::Bool      # whether it may assign to a global, call another package, or reach outside the process
    discerns::Bool  # whether it may tell a traced value from a plain one by its type
end

const REACHES = IdDict{Any,Vector{Reach}}()
const REACHING = ReentrantLock()

"The reach of `f(args...)`. It is read for each of their types, and again once any method has been defined."
Base.@nospecializeinfer function reachof(@nospecialize(f), @nospecialize(args))
    world = Base.get_world_counter()
    @lock REACHING begin
        reaches = get!(() -> Reach[], REACHES, typeof(f))
        isempty(reaches) || first(reaches).world == world || empty!(reaches)
        for reach in reaches
            reach.arguments === typeof(args) && return reach
        end
        root = Base.moduleroot(typeof(f).name.module)
        reach = Reach(typeof(args), world, isstandard(root) ? Main : root, Base.IdSet(), Set(), false, false, false)
        visit!(reach, Any[f, args])
        return last(push!(reaches, reach))
    end
end

isstandard(root::Module) =
    nameof(root) in (:Base, :Core, :LinearAlgebra, :Random, :Statistics, :DeviceRules, :DeviceRulesCore)

isown(reach::Reach, owner::Module) = (root = Base.moduleroot(owner); root === Main || root === reach.home)

const OUTWARD = (:setglobal!, :print, :println, :printstyled, :show, :display, :write, :read, :readline, :open, :run,
    :sleep, :time, :time_ns, :task_local_storage, :Filesystem, :CoreLogging, :Libc)

"Add what may be called among these values and their parts."
function visit!(reach::Reach, values::Vector{Any})
    for part in nearby(values)
        visit!(reach, part isa Type ? part : typeof(part))
    end
end

Base.@nospecializeinfer function visit!(reach::Reach, @nospecialize(T::Type))
    body = Base.unwrap_unionall(T)
    body isa DataType && !isabstracttype(body) && !(T in reach.visited) || return
    push!(reach.visited, T)
    owner = body.name.module
    if isown(reach, owner)
        matches = Base._methods_by_ftype(Tuple{T,Vararg{Any}}, -1, reach.world)::Vector
        found = Method[(match::Core.MethodMatch).method for match in matches]
        reach.discerns |= any(a -> any(b -> a !== b && overlap(a, b), found) && isexclusive(a.sig), found)
        foreach(method -> visit!(reach, method), found)
    elseif body <: Function
        name = isdefined(body, :instance) ? nameof(body.instance)::Symbol : :closure
        reach.writes |= endswith(String(name), '!')
        reach.acts |= name in OUTWARD || nameof(owner) in OUTWARD || !isstandard(Base.moduleroot(owner))
    end
    reach.acts |= T === typeof(ENV)
    return
end

overlap(a::Method, b::Method) = typeintersect(a.sig, b.sig) !== Union{}

function visit!(reach::Reach, method::Method)
    isdefined(method, :source) && method.source !== nothing && !(method in reach.visited) || return
    push!(reach.visited, method)
    names = GlobalRef[]
    for line in Base.uncompressed_ast(method).code
        reach.acts |= Meta.isexpr(line, :foreigncall) || (Meta.isexpr(line, :(=)) && line.args[1] isa GlobalRef)
        named!(names, line)
    end
    values = Any[lookup(name) for name in names]
    says(words) = any(name -> name.mod === method.module && name.name in words, names)
    hastype = says((:typeof, :eltype)) || method.sig isa UnionAll
    asks = says((:isa, :<:)) || (hastype && says((:(==), :(===), :(!=), :(!==))))
    reach.discerns |= asks && any(isexclusive, values)
    union!(reach.globals, names)
    return visit!(reach, values)
end

Base.@nospecializeinfer function named!(names::Vector{GlobalRef}, @nospecialize(code))
    code isa GlobalRef && push!(names, code)
    code isa Function && push!(names, GlobalRef(typeof(code).name.module, nameof(code)))  # as macros name them
    if code isa QuoteNode && code.value isa Symbol  # as in `Base.println`
        for name in names[max(end - 1, 1):end]
            owner = lookup(name)
            owner isa Module && push!(names, GlobalRef(owner, code.value))
        end
    end
    code isa Core.ReturnNode && isdefined(code, :val) && named!(names, code.val)
    code isa Core.GotoIfNot && named!(names, code.cond)
    code isa Expr && foreach(i -> named!(names, code.args[i]), eachindex(code.args))
    return
end

lookup(name::GlobalRef) = isdefined(name.mod, name.name) ? getglobal(name.mod, name.name) : nothing

"Whether `T` mentions a type that a float or an array of floats can have, but no traced one."
Base.@nospecializeinfer function isexclusive(@nospecialize(T))
    T isa TypeVar && return isexclusive(T.ub)
    T isa UnionAll && return isexclusive(T.body)
    T isa Union && return isexclusive(T.a) || isexclusive(T.b)
    T isa Core.TypeofVararg && return isexclusive(Base.unwrapva(T))
    T isa DataType || return false
    Kind = T.name.wrapper
    Kind <: Union{AbstractFloat,AbstractArray} && !(TracedReal <: Kind || TracedArray <: Kind) && return true
    return any(isexclusive, Any[T.parameters...])
end

"What `f` has captured or names as a global, and the parts of that."
known(@nospecialize(f), reach::Reach) = nearby(pushfirst!(Any[lookup(name) for name in reach.globals], f))

"These values and their parts, nearest first. A data set must not be walked, so it stops at a thousand."
function nearby(values::Vector{Any})
    found, seen = copy(values), Base.IdSet{Any}()
    for x in found
        length(found) < length(values) + 1000 || break
        (x isa Union{Opaque,Traced,Number} || x in seen) && continue
        ismutable(x) && push!(seen, x)
        if !(x isa DenseArray)
            for i in 1:nfields(x)  # a closure would be compiled for each type
                isdefined(x, i) && push!(found, getfield(x, i))
            end
        elseif !(x isa DenseArray{<:Number}) && parentmodule(typeof(x)) === Core
            for i in 1:min(length(x)::Int, 100)
                isassigned(x, i) && push!(found, x[i])
            end
        end
    end
    return found
end
