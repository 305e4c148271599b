// Usage: Embed STEPS FILE...
// Each file holds a square matrix of affinities, as raw floats. Its embedding is saved beside it.

import Foundation
import Tsne

func embed(_ affinities: [Float], steps: Int) throws -> Tensor<Float> {
    let points = Int(Double(affinities.count).squareRoot())
    let p = Tensor(affinities, shape: [points, points])
    var y = Tensor((0..<2 * points).map { Float(1e-4 * sin(Double($0 * $0))) }, shape: [points, 2])
    var velocity = Tensor<Float>(repeating: 0, shape: y.shape)
    var gains = Tensor<Float>(repeating: 1, shape: y.shape)
    for step in 0..<steps {
        let isEarly = step < steps / 4
        (_, y, velocity, gains) = try Tsne.call(
            y: y, velocity: velocity, gains: gains, p: p,
            exaggeration: isEarly ? 12 : 1, momentum: isEarly ? 0.5 : 0.8, rate: max(Double(points) / 48, 50)
        )
    }
    return y
}

let steps = Int(CommandLine.arguments[1])!
for file in CommandLine.arguments.dropFirst(2).map({ URL(fileURLWithPath: $0) }) {
    let affinities = try Data(contentsOf: file).withUnsafeBytes { Array($0.bindMemory(to: Float.self)) }
    let start = Date()
    let y = try embed(affinities, steps: steps)
    print("\(y.shape[0]) points, \(steps) steps: \(String(format: "%.1f", -start.timeIntervalSinceNow)) s")
    try y.values.withUnsafeBytes { Data($0) }.write(to: file.deletingPathExtension().appendingPathExtension("embedded"))
}
