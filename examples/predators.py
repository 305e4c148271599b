"""Fits the four rates of the Lotka-Volterra equations to noisy counts, through an adaptive solver."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from scipy.integrate import solve_ivp

import devicerules as dr
import devicerules.numpy as xp
from common import parser, train

RATES, START, TIMES = np.array([1.1, 0.4, 0.5, 0.15]), np.array([6.0, 1.5]), np.linspace(0, 12, 41)
TOLERANCE = 1e-4


def slope(y: Any, rates: Any) -> Any:
    prey, predators = y
    return xp.stack([prey * (rates[0] - rates[1] * predators), predators * (rates[3] * prey - rates[2])])


def solve(rates: Any, start: Any, times: Any) -> Any:
    """The populations at `times[1:]`, by Bogacki and Shampine's pair of orders 3 and 2."""

    def attempt(state: Any) -> Any:
        left, y, wanted = state
        h = xp.minimum(wanted, left)
        k1 = slope(y, rates)
        k2 = slope(y + h / 2 * k1, rates)
        k3 = slope(y + 3 * h / 4 * k2, rates)
        new = y + h * (2 * k1 + 3 * k2 + 4 * k3) / 9
        error = h * (-5 * k1 + 6 * k2 + 8 * k3 - 9 * slope(new, rates)) / 72
        # The sizes of the steps are the solver's business, and no function of the rates.
        excess = dr.stop_gradient(xp.max(abs(error)) / TOLERANCE)
        left, y = dr.cond(excess <= 1, lambda: (left - h, new), lambda: (left, y))
        return left, y, h * xp.clip(0.9 * (excess + 1e-6) ** (-1 / 3), 0.2, 5)

    def interval(y: Any, span: Any) -> Any:
        _, y, _ = dr.while_loop(lambda state: state[0] > 0, attempt, (span, y, span))
        return y, y

    return dr.scan(interval, start, xp.diff(times))[1]


def loss(params: list[Any], start: Any, times: Any, counts: Any) -> Any:
    return xp.mean(xp.log(solve(xp.exp(params[0]), start, times) / counts) ** 2)


def main(steps: int = 400, device: str = "cpu", picture: str = "predators.png") -> np.ndarray:
    true = solve_ivp(lambda t, y: slope(y, RATES), TIMES[[0, -1]], START, t_eval=TIMES[1:], rtol=1e-8).y.T
    counts = true * np.exp(np.random.default_rng(0).normal(0, 0.08, true.shape))
    guess = np.log(np.array([0.9, 0.5, 0.7, 0.2], np.float32))
    data = [x.astype(np.float32) for x in (START, TIMES, counts)]
    (fitted,), _ = train(loss, [guess], lambda: data, steps, device, rate=0.02)
    rates, times = np.exp(dr.to_device(fitted, "cpu")).astype(float), np.linspace(0, TIMES[-1], 200)
    print(f"fitted rates {rates.round(3)}, true ones {RATES}")
    figure = Figure(figsize=(7, 3.5), layout="constrained")
    axes = figure.subplots()
    curves = dr.compile(solve)(rates, START, times)
    for k, name in enumerate(["prey", "predators"]):
        axes.plot(TIMES[1:], counts[:, k], "o", color=f"C{k}", markersize=4, label=f"{name}, counted")
        axes.plot(times[1:], curves[:, k], color=f"C{k}", label=f"{name}, fitted")
    axes.set(xlabel="time", ylabel="population")
    figure.legend(loc="outside upper center", ncols=4, frameon=False)
    figure.savefig(picture, dpi=100)
    return rates


if __name__ == "__main__":
    options = parser(__doc__, steps=400).parse_args()
    main(options.steps, options.device)
    print("Saved predators.png")
