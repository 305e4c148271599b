# LinearAlgebra leaves work out where a number is exactly 0 or 1, and the derivative goes with it. Parameters
# start at just those values. So when such a test would be true of a traced number, it matters who asks.

const LIBRARIES = r"[/\\](LinearAlgebra|SparseArrays|Statistics)[/\\]src[/\\]"

"Those that compute the same the long way, if they are told that the number is nothing special."
const SKIPPING = r"^#?_*(MulAddMul|modify|.*mul|dot|axp|kron|istri[ul]|isdiag|isbanded)"

"Those whose result is the answer to the test, or has no derivative."
const ASKING = r"^(#?_*is[a-z]|==$|rank$|nnz$|count$|find)"

"Those that throw unless the answer is yes."
const REQUIRING = r"cholesky|checkhermitian|Symmetric|Hermitian"

"Those that only pass the test on."
const HELPING = r"^(macro expansion|#\d.*|_*(all_?)?iszero.*|_?ishermitian|_?issymmetric)$"

@enum Answer truthful ordinary refused

function answer(frames)
    isours(frame) = startswith(string(frame.file), dirname(@__DIR__))
    isbase(frame) = !isabspath(string(frame.file)) && endswith(string(frame.file), ".jl")
    islibrary(frame) = contains(string(frame.file), LIBRARIES)
    beyond = Iterators.takewhile(frame -> isours(frame) || isbase(frame) || islibrary(frame), frames)
    names = [string(frame.func) for frame in beyond if islibrary(frame)]
    (isempty(names) || contains(last(names), ASKING)) && return truthful
    asker = names[something(findfirst(!contains(HELPING), names), 1)]
    return contains(asker, SKIPPING) ? ordinary : contains(asker, REQUIRING) ? truthful : refused
end

const ANSWERS = Dict{UInt,Answer}()  # by the stack, which is slow to put into names
const ANSWERING = ReentrantLock()

place(frame::Ptr) = UInt(frame)
place(frame) = hash(frame.stmt, objectid(frame.code))  # in the interpreter

"What to tell the caller about a traced value that happens to be special."
@noinline function isspecial()
    stack = backtrace()
    key = foldr(hash, map(place, stack); init = UInt(0))
    found = lock(() -> get!(() -> answer(stacktrace(stack)), ANSWERS, key), ANSWERING)
    return found === refused ? refuse_special() : found === truthful
end

refuse_special() = throw(ArgumentError(
    "a library's generic code met a symmetric matrix, or a traced number that is exactly 0 or 1, and might " *
    "drop a gradient; use the functions that DeviceRules lists, or say `Symmetric` if the matrix always is"))

"Whether the derivative of `x` could be lost. A GPU's kernel cannot ask, and calls no such library."
iswatched(x) = false
iswatched(x::TracedReal) = x.variable.node !== nothing
iswatched(x::Dual{<:Real,<:Any,Stamp}) = moves(x)
iswatched(x::TracedArray) = root(x).variable.node !== nothing
iswatched(x::Array) = any(y -> iswatched(real(y)) || iswatched(imag(y)), x)
moves(x) = false
moves(x::Dual) = moves(x.value) || any(ẋ -> !iszero(primal(ẋ)) || moves(ẋ), x.partials)

@inline function equals(x, y)
    primal(x) == primal(y) || return false
    return iswatched(x) == iswatched(y) || !(iszero(primal(x)) || isone(primal(x))) || isspecial()
end
@inline Base.iszero(x::Carrier) = equals(x, false)
@inline Base.isone(x::Carrier) = equals(x, true)

# A matrix that happens to be symmetric may still be changed in ways that are not.
for (test, mirror) in (issymmetric => identity, ishermitian => conj)
    claim(test, (Union{TracedMatrix,Matrix{<:TracedNumber}},)) do x
        a = primal(x)
        size(a, 1) == size(a, 2) && all(a .== mirror(permutedims(a, (2, 1)))) && (!iswatched(x) || isspecial())
    end
end

# In Julia 1.10 this one compares the elements itself.
function LinearAlgebra.factorize(x::Union{TracedMatrix,Matrix{<:TracedNumber}})
    iswatched(x) && length(x) > 1 && (issymmetric(primal(x)) || ishermitian(primal(x))) && refuse_special()
    return invoke(factorize, Tuple{AbstractMatrix{eltype(x)}}, x)
end
