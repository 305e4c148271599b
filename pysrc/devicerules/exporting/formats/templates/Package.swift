// swift-tools-version:5.9
// $mark

import PackageDescription

let package = Package(
    name: "$module",
    products: [.library(name: "$module", targets: ["$module"])],
    targets: [
        .target(name: "${module}Kernels", linkerSettings: [.linkedLibrary("m", .when(platforms: [.linux]))]),
        .target(name: "$module", dependencies: ["${module}Kernels"]),
    ]
)
