import numpy as np
import optax

from rcjax import get_config
from rcjax.experiment.parts import make_optimizer


def test_the_imagenet_recipe_steps_as_caffe_does():
    settings = get_config("rccnn:imagenet").optimizer
    settings.decay_every = 3
    optimizer, rng = make_optimizer(settings, steps=8), np.random.default_rng(0)
    params = {name: rng.normal(0, 50, 4).astype(np.float32) for name in ("kernel", "bias")}
    expected, velocity = dict(params), {"kernel": 0, "bias": 0}
    state = optimizer.init(params)
    for step in range(8):
        gradients = {name: rng.normal(0, 15, 4) for name in params}
        updates, state = optimizer.update(gradients, state, params)
        params = optax.apply_updates(params, updates)

        clip = min(1, 35 / np.linalg.norm(list(gradients.values())))
        for name, rate, decay in [("kernel", 0.01, 5e-4), ("bias", 0.02, 0)]:
            gradient = clip * gradients[name] + decay * expected[name]
            velocity[name] = 0.9 * velocity[name] + rate * 0.1 ** (step // 3) * gradient
            expected[name] = expected[name] - velocity[name]
    for name in params:
        np.testing.assert_allclose(params[name], expected[name], atol=5e-5)
