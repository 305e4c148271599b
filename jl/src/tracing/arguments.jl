# The arguments as `f` gets them: copies of their containers, with traced numbers and arrays in place of floats.

"A mutable argument, the copy that `f` gets, and what that held when `f` got it."
struct Copied
    original::Any
    copy::Any
    parts::Any
    variables::Any
end

mutable struct Entrance
    const tape::Tape
    objects::Union{Nothing,IdDict{Any,Union{Nothing,Copied}}}  # an entry is nothing while it is being entered
end
Entrance(tape::Tape) = Entrance(tape, nothing)

const FloatLeaf = Union{Floating,AbstractArray{<:Floating}}

hasfloats(x) = x isa Union{FloatLeaf,Traced} ||
    (x isa DenseArray && isbitstype(eltype(x)) && !isempty(x) && !(eltype(x) <: Number) && holds(hasfloats, first(x)))

isgenerator(T::Type) = T !== Any && (nameof(T) === :AbstractRNG || isgenerator(supertype(T)))

"`x` for `f`, and its variables in the shape of its gradient."
function enter(entrance::Entrance, @nospecialize(x))
    x isa Union{CarrierNumber,Traced} && throw(ArgumentError(NESTED))
    if x isa FloatLeaf
        # A wrapper such as `x'` is copied once, so that the words see the plain array type.
        input = input!(entrance.tape, x isa Number || isdense(x) ? x : evaluate(op.copy, x))
        return traced(input), input
    elseif x isa Union{Tuple,NamedTuple}
        pairs = map(part -> enter(entrance, part), x)
        return map(first, pairs), map(last, pairs)
    elseif isgenerator(typeof(x)) || !(x isa Branch || holds(hasfloats, x))
        return x, variable(nothing)
    elseif x isa Array
        pairs = map(part -> enter(entrance, part), x)
        return map(first, pairs), map(last, pairs)
    end
    return ismutable(x) ? entered_once(entrance, x) : rebuilt(entrance, x)
end

function entered_once(entrance::Entrance, @nospecialize(x))
    objects = entrance.objects = something(entrance.objects, IdDict{Any,Union{Nothing,Copied}}())
    if !haskey(objects, x)
        objects[x] = nothing
        copy, variables = rebuilt(entrance, x)
        objects[x] = Copied(x, copy, contents(copy), variables)
    end
    found = objects[x]
    found === nothing && throw(ArgumentError("a $(nameof(typeof(x))) among the arguments contains itself"))
    return found.copy, found.variables
end

contents(x::AbstractDict) = IdDict{Any,Any}(x)
contents(x) = IdDict{Any,Any}(name => getfield(x, name) for name in fieldnames(typeof(x)))

"A dictionary like `x` that takes any value. A `Dict` keeps its slots, and so the order of its entries."
opened(x::AbstractDict) = empty(x, keytype(x), Any)
function opened(x::Dict{K}) where {K}
    twin = copy(x)
    fields = map(fieldnames(Dict)) do name
        name === :vals ? similar(twin.vals, Any) : getfield(twin, name)
    end
    return Dict{K,Any}(fields...)
end

function rebuilt(entrance::Entrance, x::AbstractDict)
    pairs = [key => enter(entrance, value) for (key, value) in x]
    copy = opened(x)
    foreach(((key, (value, _)),) -> copy[key] = value, pairs)
    return copy, Dict(key => variables for (key, (_, variables)) in pairs)
end

function rebuilt(entrance::Entrance, @nospecialize(x))
    names = fieldnames(typeof(x))
    all(name -> isdefined(x, name), names) && !(x isa AbstractArray) || refuse_argument(x, "it is no plain struct")
    pairs = [enter(entrance, getfield(x, name)) for name in names]
    fields = Any[first(pair) for pair in pairs]
    T = widened(typeof(x), fields)
    for (name, field) in zip(names, fields)
        field isa fieldtype(T, name) || refuse_argument(x, "its field `$name` is a $(fieldtype(typeof(x), name))")
    end
    # Its constructors might change the fields again, or refuse them.
    copy = ccall(:jl_new_structv, Any, (Any, Ptr{Any}, UInt32), T, fields, length(fields))
    return copy, NamedTuple{names}(Tuple(map(last, pairs)))
end

refuse_argument(x, why) = throw(ArgumentError(
    "cannot differentiate with respect to a $(nameof(typeof(x))), since $why; give each field with floats a type " *
    "parameter, as in `struct Layer{W}; weight::W; end`, or capture what is constant"))

"`T` with the parameters that these fields call for, if its bounds allow them."
function widened(T::DataType, fields::Vector{Any})
    general = Base.unwrap_unionall(T.name.wrapper)
    parameters = IdDict{Any,Any}(zip(general.parameters, T.parameters))
    for (k, field) in enumerate(fields)
        field isa fieldtype(T, k) || bind!(parameters, general.types[k], typeof(field))
    end
    try
        return isempty(T.parameters) ? T : T.name.wrapper{(parameters[P] for P in general.parameters)...}
    catch problem
        return problem isa TypeError ? T : rethrow()
    end
end

bind!(parameters, declared, found) = nothing
bind!(parameters, declared::TypeVar, found) = parameters[declared] = found
bind!(parameters, declared::UnionAll, found) = bind!(parameters, declared.body, found)
bind!(parameters, declared::Union, found) = foreach(T -> bind!(parameters, T, found), (declared.a, declared.b))
function bind!(parameters, declared::DataType, found::DataType)
    found.name === declared.name || return found === Any ? nothing : bind!(parameters, declared, supertype(found))
    return foreach((P, Q) -> bind!(parameters, P, Q), declared.parameters, found.parameters)
end

"Make the assignments that `f` made to a copy, such as a recurrent cell's new state, to the original too."
function writeback!((; original, copy, parts)::Copied)
    now = contents(copy)
    for (key, part) in now
        haskey(parts, key) && parts[key] === part && continue
        value = mapleaves(primal, part)
        if holdstraced(value)
            throw(ArgumentError("the function stored a $(nameof(typeof(part))) of traced values in an argument"))
        end
        original isa AbstractDict ? (original[key] = value) : setproperty!(original, key, value)
    end
    foreach(key -> haskey(now, key) || delete!(original, key), keys(parts))
end

"Added to the error for a method that takes no traced value."
function hint(io::IO, problem::MethodError, types, keywords)
    any(T -> T isa Type && T <: Union{Traced,CarrierNumber}, types) && print(io,
        "\nUnder `gradient`, arrays and numbers are traced. Let the method take them: write `AbstractVector` ",
        "for `Vector{Float64}`, `AbstractMatrix` for `Matrix{Float64}`, and `Real` for `Float64`.")
end
