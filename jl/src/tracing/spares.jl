# The large host arrays that a tape makes. Fresh memory costs more than the pass that fills it, so the next call
# of `gradient` reuses them. They are held weakly throughout, so the collector may still free them.

const SPARES = WeakRef[]
const SPARING = ReentrantLock()

islarge(T::Type, size::Dims) = sizeof(T) * prod(size) >= 2^15

"A new array for a value that only the tapes of `node` will know."
function fresh(node::Union{TapeNode,Nothing}, ::Type{T}, dims::Dims{N}) where {T,N}
    node !== nothing && isbitstype(T) && islarge(T, dims) && order(node) == 1 || return Array{T}(undef, dims)
    @lock SPARING begin
        k = findlast(spare -> (x = spare.value; x isa Array{T,N} && size(x) == dims), SPARES)
        found = k === nothing ? nothing : popat!(SPARES, k).value
        x = found isa Array{T,N} ? found : Array{T}(undef, dims)
        node.tape.made = push!(something(node.tape.made, WeakRef[]), WeakRef(x))
        return x
    end
end

"Give up the arrays of a tape whose last backward pass is over."
function retire!(tape::Tape)
    (tape.made === nothing || tape.nested) && return
    @lock SPARING append!(filter!(spare -> spare.value !== nothing, SPARES), tape.made)
    return
end

"`f.(xs...)`, in a fresh array if they are all on the host."
function mapped(node::Union{TapeNode,Nothing}, f::F, xs::Vararg{Any,N}) where {F,N}
    bc = Broadcast.instantiate(Broadcasted(f, xs))
    xs isa Tuple{Vararg{Union{Array,Number}}} && ndims(bc) > 0 && islarge(Float32, size(bc)) || return copy(bc)
    T = Broadcast.combine_eltypes(f, xs)
    return isconcretetype(T) ? compute!(fresh(node, T, size(bc)), bc) : copy(bc)
end

"A copy of a constant for a step to keep. A loop that uses the same one in each turn gets one copy."
function snapshot(x::Array{T}, node::TapeNode) where {T}
    (; tape) = node
    @lock SPARING tape.constants = something(tape.constants, IdDict{Any,Any}())
    known = @lock SPARING get(tape.constants, x, nothing)
    known isa typeof(x) && isequal(known, x) && return known
    copy = copyto!(fresh(node, T, size(x)), x)
    return @lock SPARING tape.constants[x] = copy
end
