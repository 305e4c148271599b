# `abs(x)^2` and `norm(x)^2` are polynomials, but at zero the chain rule sees the kink of the length, and gives their
# curvature as 0. So where a second derivative can be taken, a length of zero remembers its polynomial, also through
# scaling, and its square is differentiated as that.

const Length = Union{Primitive{:abs},Primitive{:root},Primitive{:hypot}}
const Following = Union{Length,Primitive{:multiply},Primitive{:divide},Primitive{:square},Primitive{:power}}

"A function that gives the square of `x`, if `x` is such a length."
function polynomial(x)
    node = nodeof(x)
    return node === nothing || node.tape.squares === nothing ? nothing : get(node.tape.squares, node, nothing)
end

"`y`, the result of `f`. It is mended if it is a length's square, and remembered if it is a length."
function followed(f::Following, y::Variable, inputs...)
    first_square, last_square = polynomial(first(inputs)), polynomial(last(inputs))
    issquare = f === op.square || (f === op.power && isequal(last(inputs), 2)) ||
               (f === op.multiply && first_square === last_square)
    if issquare && first_square !== nothing && first(inputs).value isa Union{Number,typeof(y.value)}
        return Variable(y.value, variable(op.cast(first_square(), eltype(y.value))).node)
    end
    a, b = lowered(first(inputs)), lowered(last(inputs))
    square = f === op.root ? () -> a : f === op.abs ? () -> abs2.(a) : f === op.hypot ? () -> abs2.(a) .+ abs2.(b) :
             f === op.divide && first_square !== nothing ? () -> first_square() ./ b .^ 2 :
             f === op.multiply && first_square !== nothing ? () -> first_square() .* b .^ 2 :
             f === op.multiply && last_square !== nothing ? () -> last_square() .* a .^ 2 : nothing
    if square !== nothing && any(iszero, y.value)
        y.node.tape.squares = push!(something(y.node.tape.squares, IdDict{Any,Any}()), y.node => square)
    end
    return y
end

const FOLLOWED = IdDict{Any,Operation}(
    abs => op.abs, hypot => op.hypot, (*) => op.multiply, (/) => op.divide, (^) => op.power, abs2 => op.square)

istwice(x) = x isa TracedArray && order(nodeof(root(x).variable)::Union{TapeNode,Nothing}) >= 2
islength(x) = x isa TracedArray && polynomial(x.variable) !== nothing

"Whether a broadcast may make or square a length, which its dual numbers could not follow."
haslength(bc::Broadcasted) = anyleaf(istwice, bc) && (anyfunction(in((abs, hypot)), bc) || anyleaf(islength, bc))

"`x` with its lengths, and what scales or squares them, computed one word at a time."
unfused(x) = x
function unfused(bc::Broadcasted)
    f, args = bc.f, map(unfused, bc.args)
    f === Base.literal_pow && last(args)[] === Val(2) && ((f, args) = (^, (args[2], 2)))
    word = get(FOLLOWED, f, nothing)
    ismaking = word isa Length && any(x -> anyleaf(istwice, x), args)
    isfollowing = word !== nothing && any(islength, args)
    (ismaking || isfollowing) && length(args) == length(definition(word).operands) || return fused(f, args...)
    return word(map(materialize, args)...)
end

# A user's function that meets such a length starts again on traced numbers. Off the host it cannot, so there
# the curvature is NaN.
@inline guarded(f, y) = y
@inline guarded(::Length, y::Dual{<:Dual,<:Any,Stamp}) = iszero(primal(y)) ? refuse_hidden() : y
@inline guarded(::Length, y::Dual{<:Dual}) =
    ifelse(iszero(primal(y)), Dual(y.value, each(uncertain, y.partials), y.stamp), y)
@inline uncertain(ẏ::Dual) = selected(Dual(ẏ.value, each(p -> oftype(p, NaN), ẏ.partials), ẏ.stamp), !isdiscarded(ẏ))
