"""Renders a program as kernels, and runs it: through LLVM on the CPU, and as CUDA C on a GPU."""
