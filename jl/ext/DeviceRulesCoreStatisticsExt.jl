# Statistics on traced arrays, as compositions.
module DeviceRulesCoreStatisticsExt

using DeviceRulesCore: Structured, TracedArray, TracedMatrix, TracedVector, dense, either, offsets, op, reduced
using Statistics

Statistics.mean(x::TracedArray; dims = :) = op.mean(x, reduced(x, dims))
Statistics.mean(f, x::TracedArray; dims = :) = sum(f, x; dims) / terms(x, dims)

terms(x, dims) = prod(axis -> size(x, axis), something(reduced(x, dims), 1:ndims(x)); init = 1)

function Statistics.var(x::TracedArray; corrected::Bool = true, mean = nothing, dims = :)
    centre = mean === nothing ? Statistics.mean(x; dims) : mean
    return sum(abs2, x .- centre; dims) / (terms(x, dims) - corrected)
end

Statistics.std(x::TracedArray; keywords...) = op.root(var(x; keywords...))

Statistics.mean(x::Structured; dims = :) = sum(x; dims) / terms(x, dims)
for f in (:var, :std)
    @eval Statistics.$f(x::Structured; keywords...) = $f(dense(x); keywords...)
end

"The deviations from the mean, with a column for each variable."
function deviations(x::AbstractVecOrMat, dims::Int)
    dims in (1, 2) || throw(ArgumentError("`dims` must be 1 or 2, not $dims"))
    columns = x isa AbstractVector ? reshape(x, :, 1) : dims == 1 ? x : permutedims(x, (2, 1))
    return columns .- sum(columns; dims = 1) ./ size(columns, 1)
end

standardised(x) = x ./ sqrt.(sum(abs2, x; dims = 1))

function moments(a, b)
    size(a, 1) == size(b, 1) || throw(DimensionMismatch("$(size(a, 1)) and $(size(b, 1)) observations differ"))
    return permutedims(a, (2, 1)) * conj(b)
end

function covariance(x, y; dims::Int = 1, corrected::Bool = true)
    a = deviations(x, dims)
    c = moments(a, x === y ? a : deviations(y, dims)) / (size(a, 1) - corrected)
    return x isa AbstractVector && y isa AbstractVector ? sum(c) : c
end

function correlation(x, y; dims::Int = 1)
    c = bounded.(moments(standardised(deviations(x, dims)), standardised(deviations(y, dims))))
    return x isa AbstractVector && y isa AbstractVector ? sum(c) : c
end
bounded(r) = r isa Real ? clamp(r, -1, 1) : r

Statistics.cov(x::TracedVector; keywords...) = real(covariance(x, x; keywords...))
Statistics.cov(x::TracedMatrix; keywords...) = symmetrised(covariance(x, x; keywords...))
function Statistics.cor(x::TracedMatrix; dims::Int = 1)
    c = symmetrised(correlation(x, x; dims))
    return ifelse.(offsets(c) .== 0, one.(c), c)
end

"So that rounding does not keep `cholesky` from taking it."
symmetrised(c) = (c + c') / 2

for (Ours, Other) in ((TracedVector, AbstractVector), (Union{TracedVector,TracedMatrix}, AbstractVecOrMat))
    for (X, Y) in either(Ours, Other)
        @eval Statistics.cov(x::$X, y::$Y; keywords...) = covariance(x, y; keywords...)
        @eval Statistics.cor(x::$X, y::$Y; keywords...) = correlation(x, y; keywords...)
    end
end

end
