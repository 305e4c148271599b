# Convolution and pooling with the usual keywords. Arrays are (examples, channels, lengths...).

function sliding(x, taps::Tuple, stride, padding, dilation)
    each(option) = option isa Integer ? map(_ -> option, taps) : Tuple(option)
    ndims(x) == length(taps) + 2 || throw(DimensionMismatch("a window $taps does not suit size $(size(x))"))
    return map(size(x)[3:end], taps, each(stride), each(dilation), each(padding)) do n, k, s, d, p
        min(k, s, d, p + 1) >= 1 || throw(ArgumentError("sizes and steps must be positive, and padding at least 0"))
        count = fld(n + 2p - d * (k - 1) - 1, s) + 1
        count >= 1 || throw(DimensionMismatch("a window $taps does not fit in size $(size(x))"))
        return (n, k, s, d, p, count)
    end
end

"""
    conv(x, w; stride = 1, padding = 0, dilation = 1)

Slide the filters `w`, of size (outputs, channels, taps...), over `x`. They are not flipped.
"""
function conv(x, w; stride = 1, padding = 0, dilation = 1)
    size(x, 2) == size(w, 2) || throw(DimensionMismatch("the channels of $(size(x)) and $(size(w)) differ"))
    return op.convolve(x, w, sliding(x, size(w)[3:end], stride, padding, dilation))
end

function pooled(pool, x, taps, stride, padding)
    y = pool(x, sliding(x, taps, stride, padding, 1))
    return reshape(y, size(y)[length(taps)+1:end])
end

"`maxpool(x, taps; stride = taps, padding = 0)`: the largest element of each window."
maxpool(x, taps::Tuple; stride = taps, padding = 0) = pooled(op.maxpool, x, taps, stride, padding)

"`meanpool(x, taps; stride = taps, padding = 0)`: the mean of each window, in which padding counts as 0."
meanpool(x, taps::Tuple; stride = taps, padding = 0) = pooled(op.sumpool, x, taps, stride, padding) ./ prod(taps)
