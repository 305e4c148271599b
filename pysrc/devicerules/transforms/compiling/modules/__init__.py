"""`compile`, for a function that uses an `mlx.nn.Module` or one of MLX's optimisers.

`mx.compile` runs it, but must be told its state. So `tracing` makes inputs of the arrays within its reach,
and finds what it assigns. A `plan` reads those arrays and repeats those assignments, behind the usual guard.
"""
