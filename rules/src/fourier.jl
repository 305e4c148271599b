# The discrete Fourier transform of a complex array along an axis, not normalised. Its matrix is symmetric.
@linear fft(x; axis) = conj(fft(conj(Δ), axis))
@samples fft(complexes(1, 3); axis = 2)
