"""Twins of SciPy's functions, written with the namespace. Only `differentiable` reaches them."""
