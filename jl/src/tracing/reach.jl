# What the user's code behind a function does, as far as its text shows. Traced values cannot see a global being
# read, nor a test of their type. Only the code of the function's own package, and of `Main`, is read.

"The methods that a call may run, and the globals that they name."
mutable struct Reach
    const arguments::DataType
    const world::UInt
    const home::Module
    const types::Base.IdSet{Any}
    const methods::Vector{Method}
    const globals::Set{GlobalRef}
    writes::Bool     # whether it may write to an array, as any other package might
    acts::Bool       # whether it may assign to a global, or use a file
    discerns::Bool   # whether it may tell a traced value from a plain one by its type
end

const REACHES = IdDict{Any,Vector{Reach}}()
const REACHING = ReentrantLock()

"The reach of a function of type `F`. It is read again once any method has been defined."
Base.@nospecializeinfer function reachof(@nospecialize(F::DataType), @nospecialize(Arguments::DataType))
    world = Base.get_world_counter()
    @lock REACHING begin
        known = get!(() -> Reach[], REACHES, F)
        isempty(known) || first(known).world == world || empty!(known)
        for reach in known
            reach.arguments === Arguments && return reach
        end
        home = Base.moduleroot(F.name.module)
        reach = Reach(Arguments, world, isstandard(home) ? Main : home, Base.IdSet(), [], Set(), false, false, false)
        visit!(reach, F)
        visit!(reach, Arguments)
        return last(push!(known, reach))
    end
end

isstandard(root::Module) =
    nameof(root) in (:Base, :Core, :LinearAlgebra, :Random, :Statistics, :DeviceRules, :DeviceRulesCore)

const OUTWARD = (:setglobal!, :write, :read, :readline, :open, :run, :rm)

isown(reach::Reach, owner::Module) = (root = Base.moduleroot(owner); root === Main || root === reach.home)
isforeign(reach::Reach, owner::Module) = !isown(reach, owner) && !isstandard(Base.moduleroot(owner))

"Add the methods of a callable of type `T`, and of those that its parameters stand for."
Base.@nospecializeinfer function visit!(reach::Reach, @nospecialize(T))
    body = Base.unwrap_unionall(T)
    body isa DataType && !(T in reach.types) || return
    push!(reach.types, T)
    for P in body.parameters
        visit!(reach, P)
    end
    reach.writes |= body <: Function && isforeign(reach, body.name.module)
    isown(reach, body.name.module) && !isabstracttype(body) && !Base.has_free_typevars(T) || return
    matches = Base._methods_by_ftype(Tuple{T,Vararg{Any}}, -1, reach.world)::Vector
    for match in matches
        method = (match::Core.MethodMatch).method
        reach.discerns |= length(matches) > 1 && any(isexclusive, argumenttypes(method))
        visit!(reach, method)
    end
end

function visit!(reach::Reach, method::Method)
    isdefined(method, :source) && method.source !== nothing && !(method in reach.methods) || return
    push!(reach.methods, method)
    names, asks, excludes = GlobalRef[], false, false
    for line in Base.uncompressed_ast(method).code
        reach.acts |= Meta.isexpr(line, :foreigncall) || (Meta.isexpr(line, :(=)) && line.args[1] isa GlobalRef)
        named!(names, line)
    end
    for name in names
        value = lookup(name)
        reach.writes |= endswith(String(name.name), '!')
        reach.acts |= name.name in OUTWARD
        asks |= name.mod === method.module && name.name in (:isa, :typeof, :eltype)
        excludes |= isexclusive(value)
        push!(reach.globals, name)
        visit!(reach, value isa Type ? value : typeof(value))
    end
    reach.discerns |= asks & excludes
    return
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

"The types of the arguments of `method`, each by itself."
argumenttypes(method::Method) =
    Any[Base.rewrap_unionall(T, method.sig) for T in Base.unwrap_unionall(method.sig).parameters[2:end]]

lookup(name::GlobalRef) = isdefined(name.mod, name.name) ? getglobal(name.mod, name.name) : nothing

"Whether `T` is a type that a float or an array of floats can have, but no traced one."
Base.@nospecializeinfer isexclusive(@nospecialize(T)) = T isa Type && !any(S -> S <: T, STANDINS) &&
    typeintersect(T, Union{Floating,AbstractArray{<:Floating}}) !== Union{}

const STANDINS = Any[S for E in map(tracedtype, (Float64, ComplexF64)) for S in (E, (TracedArray{E,N} for N in 1:4)...)]

"Whether `f`, or a global that its code names, holds something that passes `test`."
knows(@nospecialize(test), @nospecialize(f), reach::Reach) =
    holds(test, f) || any(name -> holds(test, lookup(name)), reach.globals)
