// $mark

import ${module}Kernels

/// A dense array, with the last axis fastest.
public struct Tensor<Scalar> {
    public var values: [Scalar]
    public var shape: [Int]

    public init(_ values: [Scalar], shape: [Int]) {
        self.values = values
        self.shape = shape
    }

    public init(repeating value: Scalar, shape: [Int]) {
        self.init([Scalar](repeating: value, count: shape.reduce(1, *)), shape: shape)
    }
}

extension Tensor: Equatable where Scalar: Equatable {}
extension Tensor: Sendable where Scalar: Sendable {}

public enum CallError: Error, Equatable {
    /// An argument has the wrong shape, or not as many values as its shape says.
    case badShape(String)
    /// The function does not take flexible lengths of this size.
    case badSize(String)
    /// An index was out of range, or the function raised an error.
    case badIndex
}

$documentation
public func call($parameters) throws -> $result {
$body
}

private func lengthOf<Scalar>(_ tensor: Tensor<Scalar>, _ axis: Int) -> Int {
    axis < tensor.shape.count ? tensor.shape[axis] : 0
}

private func requireShape<Scalar>(_ tensor: Tensor<Scalar>, _ shape: [Int], _ description: String) throws {
    guard tensor.shape == shape, shape.allSatisfy({ $$0 >= 0 }) else {
        throw CallError.badShape("Expected \(description), but got shape \(tensor.shape).")
    }
    guard Double(tensor.values.count) == shape.reduce(1.0, { $$0 * Double($$1) }) else {
        throw CallError.badShape("Expected \(description) of shape \(shape), but got \(tensor.values.count) values.")
    }
}

private func requireSuccess(_ status: Int32) throws {
    if Int(status) == ${NAME}_BAD_INDEX { throw CallError.badIndex }
    if status != 0 { throw CallError.badSize("$sizes") }
}

private func shapeOf(_ rank: Int, _ fill: (UnsafeMutablePointer<Int64>) -> Int32) throws -> [Int] {
    var lengths = [Int64](repeating: 0, count: rank + 1)
    try requireSuccess(fill(&lengths))
    return lengths.prefix(rank).map { Int($$0) }
}
