"""Long elementwise formulas that must stay in one kernel."""

from functools import cache

from devicerules.core.graph import Graph, traced
from devicerules.core.primitive import Formula, Operation
from devicerules_gpu.devices import CPU, Device
from devicerules_gpu.shapes import DType


class Indivisible(Operation):
    """A formula with no derivative, which a graph records as one node, so that fusion cannot cut it.

    It takes arrays of one dtype and last its result's dtype, and uses only elementwise operations.
    """

    def __init__(self, formula: Formula) -> None:
        *operands, static = formula.__code__.co_varnames[: formula.__code__.co_argcount]
        super().__init__(formula.__name__, "constant", tuple(operands), (static,), dtype="static")
        self.formula = formula
        self.graph = cache(self._graph)
        """The formula's own operations, from the dtypes of its operands and its result."""

    def native(self, device: Device) -> Formula:
        return self.formula

    def _graph(self, given: DType, result: DType) -> Graph:
        return traced(lambda *xs: [self.formula(*xs, result)], [given.type(0)] * len(self.operands), CPU)
