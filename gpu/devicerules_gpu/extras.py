"""How to install what is optional."""

import sys

_PACKAGES = {
    "cuda": '"cupy-cuda13x[ctk]" (for CUDA 12: "cupy-cuda12x[ctk]")',
    "mlx": '"mlx>=0.32.5"' if sys.platform == "darwin" else '"mlx[cpu]>=0.32.5"',
    "onnx": "onnx",
    "coreml": "coremltools",
    "dask": '"dask[array,distributed]"',
}


def install_command(feature: str) -> str:
    """It names the packages too, because a wheel or a git URL leaves no checkout to install from."""
    extra = '".[cuda13]" or ".[cuda12]"' if feature == "cuda" else f'".[{feature}]"'
    return f"Run pip install {_PACKAGES[feature]}, or in the devicerules checkout: pip install {extra}"
