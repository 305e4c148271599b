# Methods for traced values that no method of Base's or a standard library's is ambiguous with.

"The types of the arguments of `method`, each by itself."
argumenttypes(method::Method) =
    map(T -> Base.rewrap_unionall(T, method.sig), Tuple(Base.unwrap_unionall(method.sig).parameters)[2:end])

"""
Send `f` to `handler` for the arguments that fit one of `signatures`. LinearAlgebra has methods for many pairs of
its types, and other ones in each version, so each of those that overlaps gets a method for the overlap.
"""
function claim(handler, f, signatures::Tuple...; keywords::Bool = false)
    overlaps = Any[signatures...]
    for signature in signatures, method in methods(f, signature)
        Base.moduleroot(method.module) in (Base, Core, LinearAlgebra, Random) && !method.isva || continue
        overlap = map(typeintersect, signature, argumenttypes(method))
        isknown = any(known -> Tuple{known...} == Tuple{overlap...}, overlaps)
        isknown || Union{} in overlap || push!(overlaps, overlap)
    end
    for types in overlaps
        names = [Symbol(:x, k) for k in eachindex(types)]
        typed = [:($name::$T) for (name, T) in zip(names, types)]
        options = keywords ? [Expr(:parameters, :(options...))] : []
        @eval @inline (::$(Core.Typeof(f)))($(options...), $(typed...)) = $handler($(options...), $(names...))
    end
end

"The signatures of two arguments of which at least one is of type `Ours`."
either(Ours, Other) = ((Ours, Other), (Other, Ours), (Ours, Ours))
