# The Julia half of wire.py, which describes the format, and of both transports.

const DTYPES = Dict{String,DataType}(
    "bool" => Bool, "complex64" => ComplexF32, "complex128" => ComplexF64,
    (lowercase(string(T)) => T for T in
        (Int8, Int16, Int32, Int64, UInt8, UInt16, UInt32, UInt64, Float16, Float32, Float64))...)
const DTYPE_NAMES = Dict(T => name for (name, T) in DTYPES)

"Memory that `owner` keeps alive, with NumPy's indices and strides. It cannot be written to."
struct Borrowed{T,N} <: AbstractArray{T,N}
    start::Ptr{T}
    size::Dims{N}
    strides::Dims{N}
    owner::Any
end
Base.size(x::Borrowed) = x.size
Base.strides(x::Borrowed) = x.strides
Base.elsize(::Type{<:Borrowed{T}}) where {T} = sizeof(T)
Base.unsafe_convert(::Type{Ptr{T}}, x::Borrowed{T}) where {T} = x.start
@inline function Base.getindex(x::Borrowed{T,N}, at::Vararg{Int,N}) where {T,N}
    @boundscheck checkbounds(x, at...)
    return GC.@preserve x unsafe_load(x.start, 1 + sum((at .- 1) .* x.strides; init = 0))
end
Base.setindex!(::Borrowed, value, at...) = throw(ArgumentError("an array from Python is read-only; write to a copy"))

"The value that `words` starts with. `array(T, size)` supplies each array."
function decode(words, array)
    word, integer = () -> popfirst!(words), () -> parse(Int, popfirst!(words))
    tag = word()
    tag == "none" && return nothing
    tag == "colon" && return Colon()
    tag == "int" && return integer()
    tag == "str" && return String(hex2bytes(word()[2:end]))
    tag == "dtype" && return DTYPES[word()]
    tag == "range" && return integer():integer()
    tag == "tuple" && return (Any[decode(words, array) for _ in 1:integer()]...,)
    T, size = DTYPES[word()], decode(words, array)
    x = array(T, size)
    return size === () ? x[] : x
end

"Append the words for `x`, and its arrays."
function encode!(words, arrays, @nospecialize(x))
    if x === nothing
        push!(words, "none")
    elseif x isa AbstractString
        push!(words, "str", "x" * bytes2hex(codeunits(String(x))))
    elseif x isa Tuple
        push!(words, "tuple", string(length(x)))
        foreach(item -> encode!(words, arrays, item), x)
    elseif x isa Union{Number,AbstractArray} && haskey(DTYPE_NAMES, eltype(x))
        push!(words, "array", DTYPE_NAMES[eltype(x)], "tuple", string(ndims(x)))
        foreach(n -> push!(words, "int", string(n)), size(x))
        push!(arrays, x isa Number ? [x] : convert(Array, x))
    else
        throw(ArgumentError("a $(typeof(x)) cannot go to Python; numbers, arrays and tuples of them can"))
    end
    return
end

function encode(@nospecialize(x))
    words, arrays = String[], Any[]
    encode!(words, arrays, x)
    return join(words, ' '), arrays
end

"One request from juliacall. `layouts` has each array's address and strides, and `owner` keeps them alive."
function exchange(text::String, layouts::String, owner)
    numbers = parse.(Int, split(layouts))
    function array(T, size)
        UNSEEN_BYTES[] += prod(size) * sizeof(T)
        return Borrowed(Ptr{T}(popfirst!(numbers)), size, map(_ -> popfirst!(numbers), size), owner)
    end
    UNSEEN_BYTES[] > 2^28 && (UNSEEN_BYTES[] = 0; GC.gc())
    text, arrays = respond(decode(split(text), array))
    return (text, arrays...)
end

# Python can free an array only once Julia has collected its owner, whose size Julia does not see.
const UNSEEN_BYTES = Ref(0)

"Answer requests on the standard streams until Python closes them."
function serve()
    input, output = stdin, stdout
    redirect_stdin(devnull)
    redirect_stdout(stderr)
    function array(T, size)
        x = read!(input, Array{T}(undef, size))
        return Borrowed(pointer(x), size, strides(x), x)
    end
    println(output, "\ndevicerules is ready")
    while !eof(input)
        text, arrays = respond(decode(split(readline(input)), array))
        println(output, text)
        foreach(x -> write(output, x), arrays)
        flush(output)
    end
end
