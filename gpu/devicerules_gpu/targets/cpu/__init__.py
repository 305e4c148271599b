"""Kernels on the CPU, through LLVM."""
