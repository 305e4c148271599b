"""Functions that use `mlx.nn`. MLX records them, and its graph is replayed on our tracers.

That graph holds plain numbers. So it is recorded at several sizes, and each that differs gets a formula.
"""
