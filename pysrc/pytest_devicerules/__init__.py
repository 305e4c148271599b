"""A pytest plugin that runs the devicerules catalogue inside an AD system's own tests.

    @pytest.mark.devicerules("torch", device="cpu")
    def test_catalogue(gradient_case):
        gradient_case.check()

pytest loads this in every session, so it stands outside `devicerules` and imports it only for such a test.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

import pytest


@dataclass(frozen=True)
class GradientCase:
    name: str
    group: str
    _adapter: Callable[[str], Any]
    _device: str

    def run(self, device: str | None = None) -> Any:
        """The case's `Report`, on the marker's device unless another is named."""
        from devicerules.testing.cases import CASES

        return CASES[self.name].run(self._adapter(device or self._device))

    def check(self, device: str | None = None) -> None:
        """Fail on a fault, and skip what the system does not support. Another convention passes."""
        from devicerules.testing import Verdict

        report = self.run(device)
        if report.faults:
            pytest.fail(f"{report}\n{report.source_url}", pytrace=False)
        if report.verdict in (Verdict.UNSUPPORTED, Verdict.NOT_APPLICABLE):
            pytest.skip(str(report.gravest))


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers",
        "devicerules(adapter, device='cpu', k=''): run the test once for each `gradient_case` of the "
        "devicerules catalogue that matches k. The adapter is a name or a subclass of Adapter.",
    )


def pytest_generate_tests(metafunc: pytest.Metafunc) -> None:
    if marker := metafunc.definition.get_closest_marker("devicerules"):
        cases = _cases(*marker.args, **marker.kwargs)
        metafunc.parametrize("gradient_case", cases, ids=[case.name for case in cases])


def _cases(adapter: Any, device: str = "cpu", k: str = "") -> list[GradientCase]:
    from devicerules.testing.adapter import load
    from devicerules.testing.cases import matching

    make = cache(lambda device: load(adapter, device) if isinstance(adapter, str) else adapter(device))
    return [GradientCase(case.name, case.group, make, device) for case in matching(k)]
