"""The plans of one compiled function that MLX records."""

import re
import traceback
from typing import Any

from devicerules.transforms.compiling.guards.state import Thing
from devicerules.transforms.compiling.modules.plan import ModulePlan
from devicerules.transforms.compiling.modules.tracing import ModuleTrace
from devicerules.transforms.compiling.plans import Key, Plans
from devicerules.transforms.compiling.tracing import dict_keys
from devicerules.transforms.modules.scope import on_mlx
from devicerules_gpu.devices.mlx import DEVICE
from devicerules_gpu.devices.mlx_recording import StaleError
from devicerules_gpu.errors import Line, TracerError, in_library

_WANT_OF_DATA = re.compile("Attempting to eval an array|has to be read on the host")


class ModulePlans(Plans):
    what_varies = "an mx.array of a fixed shape"

    def __init__(self, f: Any) -> None:
        super().__init__(f)
        self._holders: dict[int, Thing] = {}

    def serve(self, key: Key, args: Any, kwargs: Any, leaves: list[Any]) -> Any:
        if DEVICE.is_transforming():
            with on_mlx():
                return self.f(*args, **kwargs)
        self.calls += 1
        changed = None
        for plan in self.by_key.get(key, ()):
            assert isinstance(plan, ModulePlan)
            if plan.dict_keys and plan.dict_keys != dict_keys(key[0]):
                continue
            if isinstance(captured := plan.guard(), str):
                changed = changed or captured
                continue
            try:
                return plan.run(args, kwargs, leaves, captured)
            except StaleError as error:
                changed = changed or error.args[0]
        trace, previous = self._trace(args, kwargs), self._latest_key
        self._holders |= {id(x.value): x for x in trace.missed}
        plan = ModulePlan(trace, leaves, None if trace.has_only_text_keys else dict_keys(key[0]))
        self._keep(plan, key)
        result = plan.run(args, kwargs, leaves, trace.captured)
        self._note(trace, key, previous, changed)
        return result

    def _trace(self, args: Any, kwargs: Any) -> ModuleTrace:
        try:
            return ModuleTrace(self.f, args, kwargs, self._holders.values())
        except (TypeError, ValueError) as error:
            if not _WANT_OF_DATA.search(str(error)):
                raise
            raise TracerError(
                "compile: the function needs the data of an array, which is not known under compile. "
                "Beside a module, so do dr.cond and dr.while_loop.",
                "Branch with mx.where, call mx.eval outside, and read values with dr.host_callback.",
                _users_last_line(error),
            ) from error


def _users_last_line(error: Exception) -> Line | None:
    stack = traceback.walk_tb(error.__traceback__)
    lines = [Line(frame.f_code.co_filename, number) for frame, number in stack if not in_library(frame)]
    return lines[-1] if lines else None
