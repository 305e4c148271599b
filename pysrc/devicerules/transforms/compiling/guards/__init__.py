"""What a plan depends on besides its arguments' kinds, and what its function does besides returning.

While a function is traced, `watch` sees each Python function that starts. `bytecode` tells which names that
function uses, and `state` follows those names to everything that it could read or change. Afterwards,
`uses` tells how each thing was used, `effects` what has changed, and `checks` writes the guard.
"""
