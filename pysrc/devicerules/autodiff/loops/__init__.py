"""What each level makes of a loop: it replays the body into another, and runs that loop one level down."""

from devicerules.autodiff.loops import forward, reverse
from devicerules.core.primitive import op

op.pushed_loop, op.recorded_loop = forward.pushed, reverse.recorded
