"""The scripted demonstrator of the example task, conf/base/tasks/cartpole.yml."""

import numpy as np


def act(obs: np.ndarray, rng: np.random.Generator) -> int:
    """Push the cart under the pole. The noise shows the filter what either push does."""
    position, speed, angle, spin = obs
    lean = 0.1 * position + 0.3 * speed + 5 * angle + spin
    return int(lean + rng.uniform(-0.4, 0.4) > 0)
