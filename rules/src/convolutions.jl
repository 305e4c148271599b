# `windows` says how a window slides along each of the last axes: (length, taps, stride, dilation, before, count).
# Counting from 0, tap k of window p reads element p * stride + k * dilation - before, or else padding.

# A convolution joins signals x (examples, channels, lengths...), filters w (outputs, channels, taps...) and
# responses y (examples, outputs, counts...). Each of these three words finds one of them from the other two.
# Any axes before those are a batch, such as the groups.

@general function convolve(x, w; windows)
    pullback = (convolve_back(Δ, conj(w), windows), correlate(conj(x), Δ, windows))
    pushforward = (convolve(Δ, w, windows), convolve(x, Δ, windows))
end
@samples convolve(reals(2, 2, 4), reals(1, 2, 2); windows = ((4, 2, 2, 1, 1, 3),))
@samples convolve(complexes(1, 1, 3, 2), complexes(2, 1, 2, 2); windows = ((3, 2, 1, 2, 0, 1), (2, 2, 1, 1, 1, 2)))

@general function convolve_back(y, w; windows)
    pullback = (convolve(Δ, conj(w), windows), correlate(Δ, conj(y), windows))
    pushforward = (convolve_back(Δ, w, windows), convolve_back(y, Δ, windows))
end
@samples convolve_back(reals(2, 1, 1, 3), reals(2, 1, 2, 2); windows = ((4, 2, 2, 1, 1, 3),))
@samples convolve_back(complexes(1, 2, 2), complexes(2, 1, 2); windows = ((3, 2, 1, 1, 0, 2),))

@general function correlate(x, y; windows)
    pullback = (convolve_back(conj(y), Δ, windows), convolve(conj(x), Δ, windows))
    pushforward = (correlate(Δ, y, windows), correlate(x, Δ, windows))
end
@samples correlate(reals(2, 2, 4), reals(2, 1, 3); windows = ((4, 2, 2, 1, 1, 3),))
@samples correlate(complexes(1, 1, 3), complexes(1, 2, 2); windows = ((3, 2, 1, 1, 0, 2),))

# `unfold` puts the taps on new first axes. A pool reduces them, and they stay, with length 1.

@linear function sumpool(x; windows)
    Ω = sum(unfold(x, 0, windows), tapaxes(windows))
    fold(Δ, windows)
end
@samples sumpool(reals(2, 4); windows = ((4, 2, 2, 1, 0, 2),))
@samples sumpool(complexes(3, 2); windows = ((3, 2, 1, 1, 1, 3), (2, 2, 1, 1, 0, 1)))

# The first of tied elements takes the whole derivative, as in other libraries' pools.
@general function maxpool(x; windows)
    values = unfold(x, -Inf, windows)
    Ω = maximum(values, tapaxes(windows))
    won = firsttap((values == Ω) | isnan(values), windows)
    pullback = fold(ifelse(won, Δ, 0), windows)
    pushforward = sum(ifelse(won, unfold(Δ, 0, windows), 0), tapaxes(windows))
end
@samples maxpool(reals(2, 4); windows = ((4, 2, 2, 1, 0, 2),))
@samples maxpool(reals(3, 2); windows = ((3, 2, 1, 1, 1, 3), (2, 2, 1, 1, 0, 1)))
