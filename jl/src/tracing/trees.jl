# Copies of containers with other leaves: traced ones on the way into `f`, and plain ones on the way out.

"""
A walk says what its leaves are (`isleaf`), and gives each one's replacement and variable (`leaf`). It has the
mutable `objects` that it has met, so that one that appears twice stays one.
"""
abstract type Walk end

"A mutable object, its copy, and what that held at first."
struct Copied
    original::Any
    copy::Any
    parts::Any
    variables::Any
end
const Objects = IdDict{Any,Union{Nothing,Copied}}  # an entry is nothing while it is being walked

const Branch = Union{Tuple,NamedTuple,Array{<:Union{AbstractArray,Tuple,NamedTuple}},Array{Any}}

"`x` with its leaves replaced, and their variables in the shape of its gradient."
function walked(walk::Walk, x::Union{Tuple,NamedTuple})
    pairs = map(part -> walked(walk, part), x)
    return map(first, pairs), map(last, pairs)
end
walked(walk::Walk, x) = isleaf(walk, x) ? leaf(walk, x) : dynamic(inside, walk, x)

Base.@nospecializeinfer function inside(walk::Walk, @nospecialize(x))
    x isa Union{AbstractRNG,Opaque} && return x, nothing
    isnear = nfields(x) > 0 && isdefined(x, 1) && dynamic(isleaf, walk, getfield(x, 1))::Bool  # which saves a search
    hasleaves = isnear || (nfields(x) > 0 || x isa Array) && holds(part -> reaches(walk, part), x)
    if x isa Array && (hasleaves || x isa Branch)
        parts, variables = dynamic(rebuilt, walk, x)
        hasleaves && listed!(walk, x, parts)
        return hasleaves ? parts : x, variables
    end
    hasleaves || return x, nothing
    return ismutable(x) ? rebuilt_once(walk, x) : dynamic(rebuilt, walk, x)
end

listed!(walk::Walk, x::Array, parts::Array) = nothing

"Whether `x` is a leaf, or an array of plain structs with leaves in them."
reaches(walk::Walk, x) = isleaf(walk, x) || (x isa Array && isbitstype(eltype(x)) && !isempty(x) &&
    !(eltype(x) <: Number) && holds(part -> reaches(walk, part), first(x)))

function rebuilt_once(walk::Walk, @nospecialize(x))
    objects = walk.objects = something(walk.objects, Objects())
    if !haskey(objects, x)
        objects[x] = nothing
        copy, variables = dynamic(rebuilt, walk, x)
        objects[x] = Copied(x, copy, contents(copy), variables)
    end
    found = objects[x]
    found === nothing && throw(ArgumentError("cannot differentiate a $(nameof(typeof(x))) that contains itself"))
    return found.copy, found.variables
end

copies(walk::Walk) = walk.objects === nothing ? () : values(walk.objects)

function isunchanged((; copy, parts)::Copied)
    now = contents(copy)
    return length(now) == length(parts) && all(((key, part),) -> get(parts, key, nothing) === part, now)
end

contents(x::Union{AbstractDict,Array}) = IdDict{Any,Any}(pairs(x))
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

function rebuilt(walk::Walk, x::Array)
    pairs = map(part -> walked(walk, part), x)
    return map(first, pairs), map(last, pairs)
end

function rebuilt(walk::Walk, x::AbstractDict)
    pairs = [key => walked(walk, value) for (key, value) in x]
    copy = opened(x)
    foreach(((key, (value, _)),) -> copy[key] = value, pairs)
    return copy, Dict(key => variables for (key, (_, variables)) in pairs)
end

function rebuilt(walk::Walk, x::T) where {T}
    isplain = all(name -> isdefined(x, name), fieldnames(T)) && !(x isa AbstractArray)
    isplain || refuse_argument(x, "it is no plain struct")
    fields, variables = walked(walk, ntuple(i -> getfield(x, i), Val(fieldcount(T))))
    return dynamic(holding, x, fields), NamedTuple{fieldnames(T)}(variables)
end

"A struct like `x` with these fields. Its constructors might change them again, or refuse them."
function holding(x::T, fields::Tuple) where {T}
    Wide = widened(T, typeof(fields))
    all(map(isa, fields, fieldtypes(Wide))) && return construct(Wide, fields)
    name = fieldname(T, findfirst(k -> !(fields[k] isa fieldtype(Wide, k)), 1:length(fields)))
    return refuse_argument(x, "its field `$name` is a $(fieldtype(T, name))")
end

refuse_argument(x, why) = throw(ArgumentError(
    "cannot differentiate with respect to a $(nameof(typeof(x))), since $why; give each field with floats a type " *
    "parameter, as in `struct Layer{W}; weight::W; end`, or capture what is constant"))

"`T` with the parameters that these fields call for, if its bounds allow them."
Base.@assume_effects :foldable function widened(T::DataType, Fields::DataType)
    general = Base.unwrap_unionall(T.name.wrapper)
    parameters = IdDict{Any,Any}(zip(general.parameters, T.parameters))
    for (k, Field) in enumerate(Fields.parameters)
        Field <: fieldtype(T, k) || Field <: Type || bind!(parameters, general.types[k], Field)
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

"`f` of each variable in a tree of them."
mapvariables(f, ::Nothing) = nothing
mapvariables(f, x::Variable) = f(x)
mapvariables(f, x) = map(child -> mapvariables(f, child), x)
mapvariables(f, x::AbstractDict) = Dict(key => mapvariables(f, child) for (key, child) in x)

"Call `f(leaf, part)` for each leaf of a tree, with its part of the cotangent `Δ`. A part that is absent is zero."
function eachpart(f::F, tree, Δ) where {F}
    (tree === nothing || Δ isa Union{Nothing,AbstractZero}) && return
    tree isa Union{Tuple,NamedTuple,Array,AbstractDict} || return (f(tree, Δ); nothing)
    Δ isa AbstractThunk && return eachpart(f, tree, unthunk(Δ))
    fits = tree isa Union{Tuple,Array} ? length(Δ) == length(tree) : keys(Δ) ⊆ keys(tree)
    fits || throw(DimensionMismatch("a cotangent must have the structure of its value"))
    return foreach(key -> eachpart(f, tree[key], Δ[key]), tree isa Union{Tuple,Array} ? keys(tree) : keys(Δ))
end

"Replaces each traced value by `replace` of its variable."
mutable struct Exit{F} <: Walk
    const replace::F
    objects::Union{Nothing,Objects}
end
Exit(replace) = Exit(replace, nothing)

isleaf(::Exit, x) = x isa Union{Traced,DualNumber} ||
    (x isa Array{<:Number} && !isconcretetype(eltype(x)) && any(part -> part isa TracedNumber, x))

function leaf(exit::Exit, x)
    x isa DualNumber && refuse_state()
    found = live(variable(x))
    found isa Variable || return found, nothing
    return exit.replace(found), found
end
