# The words for windows that slide along the last axes. rules/src/convolutions.jl describes `windows`.

lengths_of(windows) = map(window -> window[1], windows)
taps_of(windows) = map(window -> window[2], windows)
counts_of(windows) = map(window -> window[6], windows)

"Along one axis: the windows in which tap `k` reads no padding, and the elements that it reads."
function reached((n, _, stride, dilation, before, count), k)
    start = (k - 1) * dilation - before
    inside = max(cld(-start, stride), 0):min(fld(n - 1 - start, stride), count - 1)
    return inside .+ 1, inside .* stride .+ (start + 1)
end

"`f(index of the taps, index of the signal)` for each tap, where the signal has `lead` axes before its own."
function eachtap(f, windows, lead::Int)
    whole = ntuple(_ -> Colon(), lead)
    for tap in CartesianIndices(taps_of(windows))
        spans = map(reached, windows, Tuple(tap))
        any(isempty ∘ first, spans) || f((Tuple(tap)..., whole..., first.(spans)...), (whole..., last.(spans)...))
    end
end

evaluate(::Primitive{:tapaxes}, windows) = ntuple(identity, length(windows))

function evaluate(::Primitive{:unfold}, x, padding, windows)
    lead = size(x)[1:ndims(x)-length(windows)]
    y = similar(x, eltype(x), (taps_of(windows)..., lead..., counts_of(windows)...)) .= padding
    eachtap((taps, signal) -> view(y, taps...) .= x[signal...], windows, length(lead))
    return y
end

function evaluate(::Primitive{:fold}, y, windows)
    lead = size(y)[length(windows)+1:ndims(y)-length(windows)]
    spread = op.broadcast(y, (taps_of(windows)..., lead..., counts_of(windows)...))
    x = similar(y, eltype(y), (lead..., lengths_of(windows)...)) .= false
    eachtap((taps, signal) -> view(x, signal...) .+= spread[taps...], windows, length(lead))
    return x
end

# The last axis counts fastest, as in Python.
function evaluate(::Primitive{:firsttap}, candidates, windows)
    rank, lengths = length(windows), lengths_of(windows)
    places = similar(candidates, Int, (ntuple(_ -> 1, ndims(candidates) - 2rank)..., lengths...)) .= 0
    for (axis, n) in enumerate(lengths)
        places .= places .* n .+ counting(n, ndims(places) - rank + axis, ndims(places))
    end
    order = ifelse.(candidates, evaluate(op.unfold, places, typemax(Int), windows), typemax(Int))
    return order .== minimum(order; dims = evaluate(op.tapaxes, windows))
end

"`f` on each entry of a batch, where an entry has `rank` axes."
function eachentry(f, rank::Int, a, b)
    ndims(a) == rank && return f(a, b)
    parts = [eachentry(f, rank, a[along(a, 1, k)...], b[along(b, 1, k)...]) for k in 1:size(a, 1)]
    result = similar(first(parts), eltype(first(parts)), (length(parts), size(first(parts))...))
    foreach(k -> view(result, along(result, 1, k)...) .= parts[k], eachindex(parts))
    return result
end

swapped(x) = permutedims(x, (2, 1, 3:ndims(x)...))
byfirst(x) = reshape(x, size(x, 1), prod(size(x)[2:end]))

"From (taps..., examples, channels, counts...) to (channels, taps..., examples, counts...)."
patchorder(rank::Int) = (rank + 2, 1:rank+1..., rank+3:2rank+2...)

"A column for each window of each example."
function patches(x, windows)
    y = permutedims(evaluate(op.unfold, x, 0, windows), patchorder(length(windows)))
    return reshape(y, size(x, 2) * prod(taps_of(windows)), size(x, 1) * prod(counts_of(windows)))
end

evaluate(::Primitive{:convolve}, x, w, windows) = eachentry(length(windows) + 2, x, w) do x, w
    swapped(reshape(byfirst(w) * patches(x, windows), size(w, 1), size(x, 1), counts_of(windows)...))
end

evaluate(::Primitive{:convolve_back}, y, w, windows) = eachentry(length(windows) + 2, y, w) do y, w
    columns = permutedims(byfirst(w), (2, 1)) * byfirst(swapped(y))
    spread = reshape(columns, size(w)[2:end]..., size(y, 1), counts_of(windows)...)
    evaluate(op.fold, permutedims(spread, invperm(patchorder(length(windows)))), windows)
end

evaluate(::Primitive{:correlate}, x, y, windows) = eachentry(length(windows) + 2, x, y) do x, y
    filters = byfirst(swapped(y)) * permutedims(patches(x, windows), (2, 1))
    reshape(filters, size(y, 2), size(x, 2), taps_of(windows)...)
end
