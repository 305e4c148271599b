"""Ten programs from other fields, in float32, each written once for devicerules and for JAX.

Each builds `(function, arguments)` from a `Library`. They are vectorised and use `scan` and `vmap`, as an
expert in JAX would. `scale` multiplies the work.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Problem = tuple[Callable[..., Any], tuple[Any, ...]]


class Library(NamedTuple):
    xp: Any
    value_and_grad: Callable[..., Any]
    grad: Callable[..., Any]
    jvp: Callable[..., Any]
    jacobian: Callable[..., Any]
    vmap: Callable[..., Any]
    scan: Callable[..., Any]
    logsumexp: Callable[..., Any]


def _normal(rng: np.random.Generator, *shape: int) -> np.ndarray:
    return rng.standard_normal(shape, dtype=np.float32)


def mixture(lib: Library, rng: np.random.Generator, scale: int) -> Problem:
    """The likelihood of 50,000 points in space under 12 Gaussians with full covariances."""
    xp = lib.xp

    def loss(params: Any, x: Any) -> Any:
        logits, means, log_scales, shears = params
        whitening = xp.tril(shears, -1) + xp.exp(log_scales)[:, :, None] * xp.eye(3, dtype=x.dtype)
        z = xp.einsum("kij,nkj->nki", whitening, x[:, None, :] - means)
        log_p = xp.sum(log_scales, axis=1) - 0.5 * xp.sum(z**2, axis=2) + logits - lib.logsumexp(logits)
        return -xp.mean(lib.logsumexp(log_p, axis=1))

    params = _normal(rng, 12), _normal(rng, 12, 3), _normal(rng, 12, 3) / 10, _normal(rng, 12, 3, 3) / 10
    return lib.value_and_grad(loss), (params, _normal(rng, 50_000 * scale, 3))


def transport(lib: Library, rng: np.random.Generator, scale: int) -> Problem:
    """Entropic optimal transport between two clouds of 600 points: 20 of Sinkhorn's steps, in logarithms."""
    xp, n, blur = lib.xp, int(600 * scale**0.5), 0.5

    def loss(x: Any, y: Any) -> Any:
        cost = xp.sum((x[:, None] - y[None]) ** 2, axis=2)

        def step(potentials: Any, _: Any) -> Any:
            f = -blur * lib.logsumexp((potentials[1][None, :] - cost) / blur, axis=1)
            return (f, -blur * lib.logsumexp((f[:, None] - cost) / blur, axis=0)), None

        (f, g), _ = lib.scan(step, (xp.zeros(n, x.dtype), xp.zeros(n, x.dtype)), None, length=20)
        return xp.sum(xp.exp((f[:, None] + g[None, :] - cost) / blur) * cost) / n

    return lib.value_and_grad(loss), (_normal(rng, n, 2), _normal(rng, n, 2) + 1)


def newton(lib: Library, rng: np.random.Generator, scale: int) -> Problem:
    """A Newton step of logistic regression, from ten Hessian-vector products by conjugate gradients."""
    xp, n = lib.xp, 10_000 * scale

    def step(w: Any, x: Any, y: Any) -> Any:
        gradient = lib.grad(lambda w: xp.mean(xp.logaddexp(0.0, -y * (x @ w))) + 0.01 * xp.sum(w * w))

        def improve(state: Any, _: Any) -> Any:
            solution, residual, direction = state
            curved = lib.jvp(gradient, (w,), (direction,))[1]
            length = (residual @ residual) / (direction @ curved)
            left = residual - length * curved
            turned = left + (left @ left) / (residual @ residual) * direction
            return (solution + length * direction, left, turned), None

        g = gradient(w)
        return w - lib.scan(improve, (xp.zeros_like(w), g, g), None, length=10)[0][0]

    features = _normal(rng, n, 100) * np.linspace(0.2, 3, 100, dtype=np.float32)
    return step, (_normal(rng, 100) / 30, features, np.sign(_normal(rng, n)))


def particles(lib: Library, rng: np.random.Generator, scale: int) -> Problem:
    """Lennard-Jones forces on 27,000 atoms in a periodic box, from a list of 13 neighbours each."""
    xp, side = lib.xp, round(30 * scale ** (1 / 3))
    cells = np.indices((side,) * 3).reshape(3, -1).T
    shifts = np.indices((3,) * 3).reshape(3, -1).T[:13] - 1
    others = np.ravel_multi_index(tuple((cells[:, None] + shifts).reshape(-1, 3).T), (side,) * 3, "wrap")

    def energy(x: Any, i: Any, j: Any) -> Any:
        apart = x[i] - x[j]
        apart = apart - side * xp.round(apart / side)
        inverse6 = (0.8 / xp.sum(apart**2, axis=1)) ** 3
        return xp.sum(4 * (inverse6**2 - inverse6))

    x = cells.astype(np.float32) + _normal(rng, len(cells), 3) / 25
    pairs = np.repeat(np.arange(len(cells), dtype=np.int32), 13), others.astype(np.int32)
    return lib.value_and_grad(energy), (x, *pairs)


def splatting(lib: Library, rng: np.random.Generator, scale: int) -> Problem:
    """Fits 200 coloured, rotated Gaussians to an image of 96 x 96."""
    xp, side = lib.xp, int(96 * scale**0.5)
    pixels = (np.indices((side, side)).reshape(2, -1).T / side).astype(np.float32)

    def loss(params: Any, pixels: Any, image: Any) -> Any:
        centres, log_sizes, angles, opacities, colours = params
        offset = pixels[:, None, :] - centres
        along = xp.cos(angles) * offset[..., 0] + xp.sin(angles) * offset[..., 1]
        across = xp.cos(angles) * offset[..., 1] - xp.sin(angles) * offset[..., 0]
        sizes = xp.exp(log_sizes)
        weights = xp.exp(-0.5 * ((along / sizes[:, 0]) ** 2 + (across / sizes[:, 1]) ** 2))
        weights = weights / (1 + xp.exp(-opacities))
        drawn = weights @ colours / (xp.sum(weights, axis=1, keepdims=True) + 1e-3)
        return xp.mean((drawn - image) ** 2)

    shapes = rng.random((200, 2), np.float32), _normal(rng, 200, 2) / 10 - 2, _normal(rng, 200)
    params = *shapes, _normal(rng, 200), rng.random((200, 3), np.float32)
    return lib.value_and_grad(loss), (params, pixels, rng.random((side * side, 3), np.float32))


def kalman(lib: Library, rng: np.random.Generator, scale: int) -> Problem:
    """The likelihood of 2,000 positions under a Kalman filter with four states."""
    xp = lib.xp

    def loss(params: Any, observations: Any) -> Any:
        dynamics, sensor, log_q, log_r = params

        def step(state: Any, y: Any) -> Any:
            mean = dynamics @ state[0]
            covariance = dynamics @ state[1] @ dynamics.T + xp.diag(xp.exp(log_q))
            surprise = y - sensor @ mean
            spread = sensor @ covariance @ sensor.T + xp.diag(xp.exp(log_r))
            gain = xp.linalg.solve(spread, sensor @ covariance).T
            misfit = surprise @ xp.linalg.solve(spread, surprise) + xp.linalg.slogdet(spread)[1]
            return (mean + gain @ surprise, covariance - gain @ sensor @ covariance), misfit

        start = xp.zeros(4, observations.dtype), xp.eye(4, dtype=observations.dtype)
        return 0.5 * xp.mean(lib.scan(step, start, observations)[1])

    dynamics = 0.9 * np.eye(4, dtype=np.float32) + 0.1 * np.eye(4, k=2, dtype=np.float32)
    params = dynamics, np.eye(2, 4, dtype=np.float32), _normal(rng, 4) / 4, _normal(rng, 2) / 4
    return lib.value_and_grad(loss), (params, _normal(rng, 2000 * scale, 2))


def cameras(lib: Library, rng: np.random.Generator, scale: int) -> Problem:
    """Bundle adjustment's 2 x 9 and 2 x 3 Jacobians, for 50,000 sightings."""
    xp, n = lib.xp, 50_000 * scale

    def project(camera: Any, point: Any) -> Any:
        angle = xp.sqrt(xp.sum(camera[:3] ** 2))
        axis = camera[:3] / angle
        turned = point * xp.cos(angle) + xp.cross(axis, point) * xp.sin(angle)
        seen = turned + axis * (axis @ point) * (1 - xp.cos(angle)) + camera[3:6]
        flat = seen[:2] / seen[2]
        radius2 = flat @ flat
        return camera[6] * (1 + radius2 * (camera[7] + camera[8] * radius2)) * flat

    points = _normal(rng, n, 3) + np.float32([0, 0, 12])
    return lib.vmap(lib.jacobian(project, argnums=(0, 1))), (_normal(rng, n, 9) / 8, points)


def markov(lib: Library, rng: np.random.Generator, scale: int) -> Problem:
    """The forward algorithm of a hidden Markov model with 12 states, on 64 sequences of 200."""
    xp = lib.xp

    def loss(params: Any, series: Any) -> Any:
        logits, means, log_scales = params
        moves = logits - lib.logsumexp(logits, axis=1, keepdims=True)
        emitted = -0.5 * ((series[:, :, None] - means) * xp.exp(-log_scales)) ** 2 - log_scales

        def step(alpha: Any, emission: Any) -> Any:
            return lib.logsumexp(alpha[:, :, None] + moves, axis=1) + emission, None

        return -xp.mean(lib.logsumexp(lib.scan(step, emitted[0], emitted[1:])[0], axis=1))

    params = _normal(rng, 12, 12), _normal(rng, 12), _normal(rng, 12) / 10
    return lib.value_and_grad(loss), (params, _normal(rng, 200, 64 * scale))


def waves(lib: Library, rng: np.random.Generator, scale: int) -> Problem:
    """Seismic inversion: the misfit of 60 steps of the wave equation on 200 x 200, by the wave's speed."""
    xp, n = lib.xp, int(200 * scale**0.5)

    def loss(speed: Any, start: Any, recorded: Any) -> Any:
        def step(fields: Any, _: Any) -> Any:
            before, u = fields
            around = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
            after = 2 * u - before + speed**2 * xp.pad(around - 4 * u[1:-1, 1:-1], 1)
            return (u, after), after[2]

        return xp.sum((lib.scan(step, (start, start), None, length=60)[1] - recorded) ** 2)

    speed = 0.4 + rng.random((n, n), np.float32) / 10
    return lib.value_and_grad(loss), (speed, _normal(rng, n, n), _normal(rng, 60, n))


def ratings(lib: Library, rng: np.random.Generator, scale: int) -> Problem:
    """A recommender: 16 factors and a bias for 20,000 users and 5,000 items, on 200,000 likes or dislikes."""
    xp, users, items, n = lib.xp, 20_000 * scale, 5000 * scale, 200_000 * scale

    def loss(params: Any, user: Any, item: Any, liked: Any) -> Any:
        tastes, traits, user_bias, item_bias = params
        scores = xp.sum(tastes[user] * traits[item], axis=1) + user_bias[user] + item_bias[item]
        return xp.mean(xp.logaddexp(0.0, -liked * scores)) + 1e-5 * (xp.sum(tastes**2) + xp.sum(traits**2))

    params = (
        _normal(rng, users, 16) / 4,
        _normal(rng, items, 16) / 4,
        _normal(rng, users),
        _normal(rng, items),
    )
    who, what = (rng.integers(count, size=n, dtype=np.int32) for count in (users, items))
    return lib.value_and_grad(loss), (params, who, what, np.sign(_normal(rng, n)))


LOSSES = {
    build.__name__: build
    for build in (mixture, transport, newton, particles, splatting, kalman, cameras, markov, waves, ratings)
}


def ours() -> Library:
    import devicerules as dr

    transforms = dr.value_and_grad, dr.grad, dr.jvp, dr.jacobian, dr.vmap, dr.scan
    return Library(dr.numpy, *transforms, dr.special.logsumexp)


def jaxs() -> Library:
    import jax

    transforms = jax.value_and_grad, jax.grad, jax.jvp, jax.jacobian, jax.vmap, jax.lax.scan
    return Library(jax.numpy, *transforms, jax.nn.logsumexp)
