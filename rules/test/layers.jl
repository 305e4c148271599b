# Convolution and pooling, against loops over the elements.

using DeviceRules: conv, maxpool, meanpool

const SIGNALS = reshape(sin.((1:120) .^ 1.3), 2, 2, 5, 6)
const FILTERS = reshape(cos.(1:36), 3, 2, 3, 2)

"The elements of the window at `(i, j)`, for one example and one channel."
function window(x, n, c, i, j, taps, stride, padding, dilation, outside)
    rows, columns = ((p - 1) * stride .+ (0:k-1) .* dilation .- padding .+ 1 for (p, k) in zip((i, j), taps))
    return [get(x, (n, c, row, column), outside) for row in rows, column in columns]
end

@testset "values" begin
    response(n, o, i, j) = sum(sum(window(SIGNALS, n, c, i, j, (3, 2), 2, 1, 2, 0.0) .* FILTERS[o, c, :, :]) for c in 1:2)
    @test conv(SIGNALS, FILTERS; stride = 2, padding = 1, dilation = 2) ≈
        [response(n, o, i, j) for n in 1:2, o in 1:3, i in 1:2, j in 1:3]
    pooled(f, outside) =
        [f(window(SIGNALS, n, c, i, j, (3, 3), 2, 1, 1, outside)) for n in 1:2, c in 1:2, i in 1:3, j in 1:3]
    @test maxpool(SIGNALS, (3, 3); stride = 2, padding = 1) == pooled(maximum, -Inf)
    @test meanpool(SIGNALS, (3, 3); stride = 2, padding = 1) ≈ pooled(sum, 0.0) / 9
end

@testset "gradients" for (f, x) in [
    (w -> sum(abs2, maxpool(conv(SIGNALS, w; padding = 1), (2, 2))), FILTERS),
    (x -> sum(abs2, meanpool(conv(x, FILTERS), (2, 2); stride = 1)), SIGNALS[1:1, :, :, 1:3]),
]
    @test agrees(only(gradient(f, x)), numeric_gradient(f, x))
end

@testset "bad sizes" begin
    @test_throws DimensionMismatch conv(SIGNALS, FILTERS[:, 1:1, :, :])
    @test_throws DimensionMismatch maxpool(SIGNALS, (7, 2))
    @test_throws ArgumentError conv(SIGNALS, FILTERS; stride = 0)
end
