# Central differences, the reference for every derivative that is checked.

"The derivative of `f(t)` at 0."
slope(f; step = 1e-6) = (f(step) - f(-step)) / 2step

"The gradient of the real `f` at `x`, as dL/dRe + i dL/dIm."
numeric_gradient(f, x::Real; options...) = slope(t -> f(x + t); options...)
numeric_gradient(f, x::Complex; options...) =
    complex(slope(t -> f(x + t); options...), slope(t -> f(x + t * im); options...))
function numeric_gradient(f, x::AbstractArray; options...)
    return map(CartesianIndices(x)) do i
        numeric_gradient(element -> f(setindex!(Array(x), element, i)), x[i]; options...)
    end
end

host(x) = x isa AbstractArray ? Array(x) : x

"Fixed numbers in the size and element type of `x`."
direction(x::Real, k = 1) = oftype(x, sin(k + 0.4))
direction(x::Complex, k = 1) = oftype(x, complex(sin(k + 0.4), cos(3k)))
direction(x::AbstractArray, k = 1) = reshape([direction(x[i], 2i + k) for i in 1:length(x)], size(x))
