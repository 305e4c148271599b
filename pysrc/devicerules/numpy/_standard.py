"""What the array API standard asks of a namespace beyond NumPy's functions."""

from typing import Any

import numpy as np

from devicerules.core.context import context
from devicerules.core.tracer import like_of
from devicerules.numpy._composing import one_of, xp
from devicerules_gpu import devices
from devicerules_gpu.errors import DeviceError

VERSIONS = ("2021.12", "2022.12", "2023.12", "2024.12")


def namespace(x: Any, /, *, api_version: str | None = None) -> Any:
    one_of("api_version", api_version, None, *VERSIONS)
    return xp


def require_on(x: Any, device: str | None) -> None:
    if device is not None and devices.named(device) is not like_of(x).device:
        raise DeviceError(
            f"An array on {like_of(x).device.name} cannot give one on {device}.",
            "Move it with dr.to_device first.",
        )


def to_device(x: Any, device: str, /, *, stream: Any = None) -> Any:
    require_on(x, device)
    return x


class Info:
    def capabilities(self) -> dict[str, Any]:
        is_eager = context.graph is None and devices.named(self.default_device()).shapes_may_depend_on_data
        return {"boolean indexing": is_eager, "data-dependent shapes": is_eager, "max dimensions": 64}

    def default_device(self) -> str:
        return (context.device or context.home).name

    def devices(self) -> list[str]:
        return [self.default_device()]

    def default_dtypes(self, *, device: str | None = None) -> dict[str, Any]:
        nearest = devices.named(device or self.default_device()).nearest
        return {
            kind: nearest(np.dtype(str(dtype)))
            for kind, dtype in np.__array_namespace_info__().default_dtypes().items()
        }

    def dtypes(self, *, device: str | None = None, kind: Any = None) -> dict[str, Any]:
        nearest = devices.named(device or self.default_device()).nearest
        return {k: x for k, x in np.__array_namespace_info__().dtypes(kind=kind).items() if nearest(x) == x}
