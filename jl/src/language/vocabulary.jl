# The words that a formula may use. The IR calls each by its Python name, as `op.name` does in both
# languages; a rule file uses Julia's spelling.

"""
`slots` has a letter per argument: `v` is a value, `s` a static, and `l` an operand of which only the
shape, element type and device are read. `kind` says how a result's elements follow from the operands', which
is all that most of Python's passes need to know. An `own` word is a user's earlier rule, and so is not in `op`.
"""
struct Word
    name::Symbol
    slots::String
    kind::Symbol
    own::Bool
end

"Julia's spelling and argument count, for every word that a device implements."
const NATIVE = Dict{Tuple{Symbol,Int},Word}()

function native!(kind::Symbol, slots::String, spellings...)
    for entry in spellings
        spelling, name = entry isa Pair ? entry : (entry, entry)
        NATIVE[spelling, length(slots)] = Word(name, slots, kind, false)
    end
end

native!(:elementwise, "v",
    :- => :negative, :! => :logical_not, :round => :rint,
    :asin => :arcsin, :acos => :arccos, :atan => :arctan,
    :asinh => :arcsinh, :acosh => :arccosh, :atanh => :arctanh,
    :square, :sqrt, :cbrt, :exp, :exp2, :expm1, :log, :log2, :log10, :log1p,
    :sin, :cos, :tan, :sinh, :cosh, :tanh, :abs, :sign, :real, :imag, :conj,
    :floor, :ceil, :trunc, :isfinite, :isinf, :isnan, :iscomplex)
native!(:elementwise, "vv",
    :+ => :add, :- => :subtract, :* => :multiply, :/ => :divide, :^ => :power,
    :atan => :arctan2, :max => :maximum, :min => :minimum, :mod => :remainder, :rem => :fmod,
    :hypot, :logaddexp, :& => :logical_and, :| => :logical_or,
    :(==) => :equal, :!= => :not_equal, :≠ => :not_equal, :< => :less, :> => :greater,
    :<= => :less_equal, :≤ => :less_equal, :>= => :greater_equal, :≥ => :greater_equal)
native!(:elementwise, "vvv", :ifelse => :where)
native!(:elementwise, "vl", :full)
native!(:elementwise, "vs", :cast)
native!(:elementwise, "l", :eltype => :dtype)

native!(:reduction, "vs", :sum, :mean, :prod, :maximum => :max, :minimum => :min)
native!(:along_axis, "vs", :cumsum, :cumprod, :fft)
native!(:along_axis, "vvs", :recurrence)
native!(:along_axis, "vss", :concatenate)
native!(:view, "vs", :reverse => :flip, :permutedims => :transpose, :reshape, :broadcast, :diag => :diagonal)
native!(:copy, "v", :copy)
native!(:gather, "vs", :getindex)
native!(:update, "vvs", :setindex, :addindex, :mulindex)
native!(:update, "vvss", :maxindex, :minindex)
native!(:matrix, "v",
    :tr => :trace, :inv, :det, :adjugate, :slogdet, :cholesky, :qr, :eigvalsh, :eigvecsh, :eigvecsh_upper,
    :eigvals, :eigvecs, :svdvals, :svdvecs, :svdvecs_adjoint)
native!(:matrix, "vv", :matmul, :solve, :solve_lower, :solve_upper, :adjugate_slope)
native!(:matrix, "vvs", :convolve, :convolve_back, :correlate)

# Each language composes these of the words above.
native!(:composite, "v", :adjoint, :offsets, :columnsums, :entrysum, :upperblock, :lowerblock)
native!(:composite, "vv", :stacked)
native!(:composite, "vs", :previous, :fold, :firsttap)
native!(:composite, "vvs", :unfold)
native!(:composite, "l", :size => :shape)
native!(:composite, "ls", :count)
native!(:composite, "s", :invperm => :inverse, :tapaxes)
native!(:composite, "sl", :lastwrites)

native!(:cotangent, "vl", :fill)
native!(:cotangent, "vsl", :ondiagonal, :onindex)
native!(:cotangent, "vv", :masked)
native!(:cotangent, "vs", :cleared)

const CONSTANTS = Dict{Symbol,Number}(:π => 1π, :pi => 1π, :ℯ => 1ℯ, :Inf => Inf, :NaN => NaN, :im => 1im)

"A word or a user's rule, as a function of whole arrays. Operands come first, then statics."
abstract type Operation <: Function end
Base.show(io::IO, f::Operation) = print(io, definition(f).name)
Base.show(io::IO, ::MIME"text/plain", f::Operation) = show(io, f)

struct Primitive{name} <: Operation end
Base.show(io::IO, ::Primitive{name}) where {name} = print(io, "op.", name)

struct Vocabulary end
@inline Base.getproperty(::Vocabulary, name::Symbol) = Primitive{name}()

"The primitives, under the names that they have in Python: `rrule(op.sum, x, (1,))`."
const op = Vocabulary()
