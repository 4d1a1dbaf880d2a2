import jax
import numpy as np
import optax

from rcjax import get_config
from rcjax.training.config.sections import make_optimizer
from rcjax.training.optimizers import ranger


def test_the_imagenet_recipe_steps_as_caffe_does():
    settings = get_config("rccnn:imagenet").optimizer
    settings.decay_every = 3
    optimizer, rng = make_optimizer(settings, steps=8), np.random.default_rng(0)
    params = {name: rng.normal(0, 50, 4).astype(np.float32) for name in ("kernel", "bias")}
    expected, velocity = dict(params), {"kernel": 0, "bias": 0}
    state = optimizer.init(params)
    for step in range(8):
        gradients = {name: rng.normal(0, 15, 4) for name in params}
        updates, state = jax.jit(optimizer.update)(gradients, state, params)
        params = optax.apply_updates(params, updates)

        clip = min(1, 35 / np.linalg.norm(list(gradients.values())))
        for name, rate, decay in [("kernel", 0.01, 5e-4), ("bias", 0.02, 0)]:
            gradient = clip * gradients[name] + decay * expected[name]
            velocity[name] = 0.9 * velocity[name] + rate * 0.1 ** (step // 3) * gradient
            expected[name] = expected[name] - velocity[name]
    for name in params:
        np.testing.assert_allclose(params[name], expected[name], atol=5e-5)


def test_ranger_is_radam_inside_lookahead():
    optimizer, rng = ranger(lambda _: 0.01, weight_decay=0.1), np.random.default_rng(0)
    params = {"kernel": rng.normal(size=5).astype(np.float32)}
    state, update = optimizer.init(params), jax.jit(optimizer.update)
    fast = slow = params["kernel"].astype(float)
    m = v = 0
    for t in range(1, 21):
        g = rng.normal(size=5)
        updates, state = update({"kernel": g}, state, params)
        params = optax.apply_updates(params, updates)

        m, v = 0.95 * m + 0.05 * g, 0.999 * v + 0.001 * g**2
        rho = 1999 - 2 * t * 0.999**t / (1 - 0.999**t)
        direction = m / (1 - 0.95**t)
        if rho > 5:
            direction *= np.sqrt((rho - 4) * (rho - 2) * 1999 / (1995 * 1997 * rho))
            direction /= np.sqrt(v / (1 - 0.999**t)) + 1e-5
        fast = fast - 0.01 * (direction + 0.1 * fast)
        if t % 6 == 0:
            fast = slow = (fast + slow) / 2
        np.testing.assert_allclose(params["kernel"], fast, atol=2e-5)
