"""`differentiable`: plain NumPy, SciPy and Python, made traceable by rewriting their source."""
