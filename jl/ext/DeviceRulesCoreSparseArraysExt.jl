# A sparse array must store a zero that has a derivative. A constant one stays sparse in products and solves.
module DeviceRulesCoreSparseArraysExt

import DeviceRulesCore as DR
using DeviceRulesCore: Carrier, CarrierNumber, Dual, Plain, Primitive, TracedMatrix, TracedVector
using DeviceRulesCore: along, either, iswatched, moves, op, primal, solved
using LinearAlgebra, SparseArrays

isstored(x::Carrier) = !iszero(primal(x)) || (x isa Dual ? moves(x) : iswatched(x))
isstored(z::Complex) = isstored(real(z)) || isstored(imag(z))

SparseArrays._iszero(x::CarrierNumber) = !isstored(x)
SparseArrays._isnotzero(x::CarrierNumber) = isstored(x)

for (A, B) in either(TracedVector, AbstractVector)
    @eval LinearAlgebra.dot(a::$A, m::SparseMatrixCSC, b::$B) = dot(a, m * b)
end

const Constant = SparseMatrixCSC{<:Plain}
const Side = Union{TracedVector,TracedMatrix,Vector{<:DR.TracedNumber}}

DR.snapshot(a::Constant) = copy(a)
DR.evaluate(::Primitive{:adjoint}, a::Constant) = copy(a')
DR.evaluate(::Primitive{:solve}, a::Constant, b) = a \ b

Base.:\(a::Constant, b::Side) = (LinearAlgebra.checksquare(a); solved(op.solve, a, b))
Base.:\(a::LinearAlgebra.AdjOrTrans{<:Plain,<:Constant}, b::Side) = copy(a) \ b

# These take their factors out, since `lu!` or `cholesky!` may overwrite them before the backward pass.
rows(b, order) = DR.lifted(b)[along(b, 1, order)...]
if Base.USE_GPL_LIBS
    Base.:\(f::SparseArrays.UMFPACK.UmfpackLU, b::Side) = rows(f.U \ (f.L \ rows(f.Rs .* b, f.p)), invperm(f.q))
    function Base.:\(f::SparseArrays.CHOLMOD.Factor, b::Side)
        size(f, 1) == size(b, 1) || throw(DimensionMismatch("cannot solve sizes $(size(f)) and $(size(b))"))
        lower = sparse(f.L)
        return rows(copy(lower') \ (lower \ rows(b, f.p)), invperm(f.p))
    end
end

end
