# Broadcasts into host arrays, as one flat loop where all sizes agree. Base's loop allows for axes of length 1 and
# for overlap, and is often scalar for that.

anyfunction(test::F, x) where {F} = x isa Broadcasted && (test(x.f) || any(map(y -> anyfunction(test, y), x.args)))
anyleaf(test::F, x) where {F} = x isa Broadcasted ? any(map(y -> anyleaf(test, y), x.args)) : test(x)

isaligned(y, bc::Broadcasted) =
    y isa Array && !anyleaf(x -> !(x isa Number || (x isa Union{Array,LinearIndices} && size(x) == size(y))), bc)

@inline flatitem(x, i::Int) = x isa Number ? x : @inbounds x[i]
@inline flatitem(bc::Broadcasted, i::Int) = bc.f(each(x -> flatitem(x, i), bc.args)...)

"`y .= bc`, for a `y` that is new."
function compute!(y, bc::Broadcasted)
    isaligned(y, bc) || return Broadcast.materialize!(y, bc)
    @simd for i in eachindex(y)
        item = flatitem(bc, i)
        @inbounds y[i] = item
    end
    return y
end

"`y .= bc`, for functions without effects. Each element may read its own place in `y`."
function refresh!(y, bc::Broadcasted)
    isaligned(y, bc) || return Broadcast.materialize!(y, bc)
    @simd ivdep for i in eachindex(y)
        @inbounds y[i] = flatitem(bc, i)
    end
    return y
end
