"""Kernels for NVIDIA's GPUs. Only `devices/cuda.py` imports CuPy, so sources can be had without it."""
