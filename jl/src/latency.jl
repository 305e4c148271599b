# What is compiled, and when.

const WARMING = Ref(false)

"`f(args...)`, found as it runs. So it is compiled only if it does run, and only for the types that it meets."
@inline function dynamic(f, args::Vararg{Any,N}) where {N}
    WARMING[] && saved(f, args...)
    return Base.inferencebarrier(f)(args...)
end

"Julia saves a dynamic call with a package only if it is named to it."
@noinline Base.@nospecializeinfer saved(@nospecialize(call...)) = precompile(Tuple{map(Core.Typeof, call)...})

"Compile the common steps of a gradient in precision `T`. DeviceRules calls this while it precompiles."
function warm(T::Type)
    x, b = ones(T, 2, 2), ones(T, 2)
    WARMING[] = true
    dynamic(gradient, x -> dynamic(-, dynamic(sum, abs2, x), dynamic(tr, x)), x)
    dynamic(gradient, (x, b) -> dynamic(*, dynamic(sum, dynamic(broadcast, +, dynamic(*, x, x), b)), b[1]), x, b)
    WARMING[] = false
    precompile(isexclusive, (Any,))
    empty!(REACHES)
end

"""
Let inference follow these methods into themselves. A nested dual number calls them again for each layer, and
what inference gives up on is a dynamic call, which no GPU's kernel can make.
"""
unlimited(methods) = foreach(method -> method.recursion_relation = Returns(true), methods)

"`map` over tuples, which unlike Base's can be `unlimited`."
@generated function each(f, tuples::Vararg{Tuple,N}) where {N}
    calls = (:(@inline f($((:(tuples[$j][$k]) for j in 1:N)...))) for k in 1:fieldcount(first(tuples)))
    return :($(Expr(:meta, :inline)); ($(calls...),))
end
