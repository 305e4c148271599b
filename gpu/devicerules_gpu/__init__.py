"""Devices, accumulation and kernels. Internal: it knows nothing of tapes or rules, and exports nothing."""
