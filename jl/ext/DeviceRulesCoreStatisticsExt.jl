# Statistics on traced arrays, as compositions.
module DeviceRulesCoreStatisticsExt

using DeviceRulesCore: TracedArray, op, reduced
using Statistics

Statistics.mean(x::TracedArray; dims = :) = op.mean(x, reduced(x, dims))
Statistics.mean(f, x::TracedArray; dims = :) = sum(f, x; dims) / terms(x, dims)

terms(x, dims) = prod(axis -> size(x, axis), something(reduced(x, dims), 1:ndims(x)); init = 1)

function Statistics.var(x::TracedArray; corrected::Bool = true, mean = nothing, dims = :)
    centre = mean === nothing ? Statistics.mean(x; dims) : mean
    return sum(abs2, x .- centre; dims) / (terms(x, dims) - corrected)
end

Statistics.std(x::TracedArray; keywords...) = op.root(var(x; keywords...))

end
