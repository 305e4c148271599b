// swift-tools-version:5.9
// export_tsne.py copies this folder, and writes the package Tsne beside the copy.

import PackageDescription

let package = Package(
    name: "Embed",
    dependencies: [.package(path: "../Tsne")],
    targets: [.executableTarget(name: "Embed", dependencies: ["Tsne"], path: "Sources")]
)
