# Generated from rules/src/special.jl, do not edit.

from math import inf, nan

from devicerules.core.primitive import Operation as Rule
from devicerules.core.primitive import Value, op


def _expit(x: Value) -> Value:
    small = op.exp(-op.abs(x))
    return op.where(x < 0, small, 1) / (1 + small)


def _expit_x(Δ: Value, x: Value) -> Value:
    return Δ * op.sech2(x / 2) / 4


expit = Rule("expit", "elementwise", operands=("x",), value=_expit, pullbacks=(_expit_x,), kind="elementwise")


def _logit(x: Value) -> Value:
    return op.where(op.abs(x - 0.5) < 0.2, 2 * op.arctanh(2 * x - 1), op.log(x) - op.log1p(-x))


def _logit_x(Δ: Value, x: Value) -> Value:
    return Δ / (x * (1 - x))


logit = Rule("logit", "elementwise", operands=("x",), value=_logit, pullbacks=(_logit_x,), kind="elementwise")


def _xlogy(x: Value, y: Value) -> Value:
    safe = op.where((x == 0) & ((y <= 0) | op.isinf(y)), 1, y)
    return x * op.log(safe)


def _xlogy_x(Δ: Value, x: Value, y: Value) -> Value:
    safe = op.where((x == 0) & ((y <= 0) | op.isinf(y)), 1, y)
    return Δ * op.log(safe)


def _xlogy_y(Δ: Value, x: Value, y: Value) -> Value:
    safe = op.where((x == 0) & ((y <= 0) | op.isinf(y)), 1, y)
    return Δ * x / safe


xlogy = Rule(
    "xlogy",
    "elementwise",
    operands=("x", "y"),
    value=_xlogy,
    pullbacks=(_xlogy_x, _xlogy_y),
    kind="elementwise",
)


def _erfc(x: Value) -> Value:
    z = op.abs(x)
    t = 1 - 8 / (z + 4)
    p1 = (9.655408225523027e-10 * t + 1.5712153638342643e-9) * t - 1.2544825403877473e-8
    p2 = ((p1 * t - 1.635738398213717e-8) * t + 1.068344292674979e-7) * t + 7.111912428013234e-8
    p3 = ((p2 * t - 8.218020654813745e-7) * t + 2.9805960553224094e-7) * t + 5.707239573693316e-6
    p4 = ((p3 * t - 1.1225140354449629e-5) * t - 2.4398117942079984e-5) * t + 0.00015062311785162067
    p5 = ((p4 * t - 0.00019925700412184812) * t - 0.0007577737141838885) * t + 0.005031970032548695
    p6 = ((p5 * t - 0.01619773397992426) * t + 0.0371675155318432) * t - 0.06633036582050367
    p7 = ((p6 * t + 0.09373283499865172) * t - 0.10103906603585294) * t + 0.0680970542546862
    p8 = ((p7 * t + 0.015379652102610162) * t - 0.1396211168405625) * t + 1.2329951186255526
    tail = op.exp(-op.square(z)) * p8 / (1 + 2 * z)
    return op.where(x < 0, 2 - tail, op.where(x == 0, 1, tail))


def _erfc_x(Δ: Value, x: Value) -> Value:
    return Δ * -1.1283791670955126 * op.exp(-op.square(op.clip(x, -40, 40)))


erfc = Rule(
    "erfc",
    "elementwise",
    operands=("x",),
    value=_erfc,
    pullbacks=(_erfc_x,),
    kind="elementwise",
    dtype="last",
)


def _erf(x: Value) -> Value:
    z = 2 * op.square(x)
    rest = 1 + z / 15 * (1 + z / 17 * (1 + z / 19 * (1 + z / 21 * (1 + z / 23 * (1 + z / 25)))))
    series = 1 + z / 3 * (1 + z / 5 * (1 + z / 7 * (1 + z / 9 * (1 + z / 11 * (1 + z / 13 * rest)))))
    near = 1.1283791670955126 * x * op.exp(-op.square(x)) * series
    return op.where(z < 0.5, near, op.sign(x) * (1 - op.erfc(op.abs(x))))


def _erf_x(Δ: Value, x: Value) -> Value:
    return Δ * 1.1283791670955126 * op.exp(-op.square(op.clip(x, -40, 40)))


erf = Rule(
    "erf",
    "elementwise",
    operands=("x",),
    value=_erf,
    pullbacks=(_erf_x,),
    kind="elementwise",
    dtype="last",
)


def _hurwitz(order: Value, x: Value) -> Value:
    n = op.rint(order)
    w = x + 10
    first = op.power(x, -n) + op.power(x + 1, -n) + op.power(x + 2, -n) + op.power(x + 3, -n)
    second = op.power(x + 4, -n) + op.power(x + 5, -n) + op.power(x + 6, -n)
    third = op.power(x + 7, -n) + op.power(x + 8, -n) + op.power(x + 9, -n)
    r = 1 / op.square(w)
    b6 = 5.284190138687493e-10 - (n + 11) * (n + 12) * r / 74724249600
    b5 = 2.08767569878681e-8 - (n + 9) * (n + 10) * r * b6
    b3 = 3.306878306878307e-5 - (n + 5) * (n + 6) * r * (8.267195767195768e-7 - (n + 7) * (n + 8) * r * b5)
    b1 = 0.08333333333333333 - (n + 1) * (n + 2) * r * (0.001388888888888889 - (n + 3) * (n + 4) * r * b3)
    return first + second + third + op.power(w, 1 - n) * (1 / (n - 1) + 0.5 / w + n * r * b1)


def _hurwitz_x(Δ: Value, order: Value, x: Value) -> Value:
    n = op.rint(order)
    return -(Δ * n) * op.hurwitz(n + 1, x)


hurwitz = Rule(
    "hurwitz",
    "elementwise",
    operands=("order", "x"),
    value=_hurwitz,
    pullbacks=(None, _hurwitz_x),
    kind="elementwise",
    dtype="last",
)


def _digamma(x: Value) -> Value:
    z = op.where(x < 0, 1 - x, x)
    w = z + 10
    first = 1 / z + 1 / (z + 1) + 1 / (z + 2) + 1 / (z + 3) + 1 / (z + 4)
    second = 1 / (z + 5) + 1 / (z + 6) + 1 / (z + 7) + 1 / (z + 8) + 1 / (z + 9)
    r = 1 / op.square(w)
    rest = 0.004166666666666667 - r * (0.007575757575757576 - r * (0.021092796092796094 - r / 12))
    series = r * (0.08333333333333333 - r * (0.008333333333333333 - r * (0.003968253968253968 - r * rest)))
    positive = op.log(w) - 0.5 / w - series - second - first
    angle = 3.141592653589793 * op.where(x < 0, x - op.rint(x), 0.5)
    return op.where(x < 0, op.where(angle == 0, nan, positive - 3.141592653589793 / op.tan(angle)), positive)


def _digamma_x(Δ: Value, x: Value) -> Value:
    z = op.where(x < 0, 1 - x, x)
    angle = 3.141592653589793 * op.where(x < 0, x - op.rint(x), 0.5)
    slope = op.hurwitz(2, z)
    return op.where(x < 0, Δ * (op.square(3.141592653589793 / op.sin(angle)) - slope), Δ * slope)


digamma = Rule(
    "digamma",
    "elementwise",
    operands=("x",),
    value=_digamma,
    pullbacks=(_digamma_x,),
    kind="elementwise",
    dtype="last",
)


def _gammaln(x: Value) -> Value:
    z = op.where(x < 0, 1 - x, x)
    low = op.minimum(z, 10)
    n = op.rint(low)
    u = low - n
    p1 = ((2.7475390051909663e-7 * u - 5.811277768921246e-7) * u + 9.242852225162277e-7) * u - 1.9743106888421067e-6
    p2 = ((p1 * u + 4.3828545383846665e-6) * u - 9.45628851510172e-6) * u + 2.050601970174762e-5
    p3 = ((p2 * u - 4.4923727564247656e-5) * u + 9.945761692157133e-5) * u - 0.00022315497746292723
    p4 = ((p3 * u + 0.0005096695196526673) * u - 0.0011927539009983087) * u + 0.002890510330865901
    p5 = ((p4 * u - 0.007385551028935545) * u + 0.02058080842778338) * u - 0.06735230105319563
    p6 = (p5 * u + 0.3224670334241132) * u + 0.42278433509846713
    first = op.where(n > 2, u + 2, 1) * op.where(n > 3, u + 3, 1) * op.where(n > 4, u + 4, 1) * op.where(n > 5, u + 5, 1)
    second = op.where(n > 6, u + 6, 1) * op.where(n > 7, u + 7, 1) * op.where(n > 8, u + 8, 1) * op.where(n > 9, u + 9, 1)
    moved = op.where(n < 2, -op.log(op.where(n < 1, low * (low + 1), low)), op.log(first * second))
    r = 1 / op.square(z)
    rest = 0.0005952380952380953 - r * (0.0008417508417508417 - r * (0.0019175269175269176 - r / 156))
    series = (0.08333333333333333 - r * (0.002777777777777778 - r * (0.0007936507936507937 - r * rest))) / z
    stirling = (z - 0.5) * (op.log(z) - 1) + 0.41893853320467267 + series
    positive = op.where(z < 10, u * p6 + moved, stirling)
    reflected = 1.1447298858494002 - op.log(op.abs(op.sin(3.141592653589793 * (x - op.rint(x))))) - positive
    return op.where(op.isinf(x), inf, op.where(x < 0, reflected, positive))


def _gammaln_x(Δ: Value, x: Value) -> Value:
    return Δ * op.digamma(x)


gammaln = Rule(
    "gammaln",
    "elementwise",
    operands=("x",),
    value=_gammaln,
    pullbacks=(_gammaln_x,),
    kind="elementwise",
    dtype="last",
)
