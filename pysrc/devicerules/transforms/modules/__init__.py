"""Transforms of a function that is given an `mlx.nn.Module`.

MLX's functions take no tracer of ours. So such a function runs on MLX's own arrays, and MLX transforms it,
while `transforms/foreign.py` keeps the derivatives of our functions. Only `finding` works without MLX.
"""
