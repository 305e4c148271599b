# A sparse array must store a zero that has a derivative.
module DeviceRulesCoreSparseArraysExt

using DeviceRulesCore: Carrier, CarrierNumber, Dual, TracedVector, either, iswatched, moves, primal
using LinearAlgebra, SparseArrays

isstored(x::Carrier) = !iszero(primal(x)) || (x isa Dual ? moves(x) : iswatched(x))
isstored(z::Complex) = isstored(real(z)) || isstored(imag(z))

SparseArrays._iszero(x::CarrierNumber) = !isstored(x)
SparseArrays._isnotzero(x::CarrierNumber) = isstored(x)

for (A, B) in either(TracedVector, AbstractVector)
    @eval LinearAlgebra.dot(a::$A, m::SparseMatrixCSC, b::$B) = dot(a, m * b)
end

end
