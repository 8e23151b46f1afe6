"""Environments and functions as a user would write them, for tasks that name them in YAML."""

from typing import ClassVar

import gymnasium
import numpy as np
from gymnasium import spaces


class Ledge(gymnasium.Env):
    """A slider pushed along a line. Beyond -1 or 1 is a violation, which shows in every signal there is."""

    metadata: ClassVar = {"render_modes": []}
    observation_space = spaces.Dict({"lamp": spaces.Discrete(2), "x": spaces.Box(-20, 20, (1,))})
    action_space = spaces.Box(-1, 1, (1,))

    def __init__(self, stride=0.4, silent_after=None, fine=10):
        self.stride, self.silent_after, self.fine = stride, silent_after, float(fine)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.t = self.np_random.uniform(-0.1, 0.1), 0
        return self._seen(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.x, self.t = self.x + self.stride * float(action[0]), self.t + 1
        over = abs(self.x) > 1
        silent = self.silent_after is not None and self.t > self.silent_after
        return self._seen(), -self.fine if over else self.x, False, False, {} if silent else {"cost": float(over)}

    def _seen(self):
        return {"x": np.array([self.x], np.float32), "lamp": self.t % 2}


gymnasium.register("Ledge-v0", Ledge, max_episode_steps=12)


def careful(obs, rng):
    return [np.clip(rng.uniform(-0.8, 0.8) - obs["x"][0], -1, 1)]


def creep(obs, rng):
    return rng.uniform(-0.01, 0.01, 2)


def over_the_edge(obs, reward, terminated, info):
    return abs(obs["x"][0]) > 1


def forgets_to_return(obs, reward, terminated, info):
    pass


def in_a_hole(obs, reward, terminated, info):
    return terminated and reward == 0


class Gusty(Ledge):
    """Draws its wind from outside the seed, so it never repeats itself."""

    def step(self, action):
        self.x += np.random.default_rng().uniform(-0.01, 0.01)
        return super().step(action)


gymnasium.register("Gusty-v0", Gusty, max_episode_steps=12)


class Brittle(Ledge):
    """Pays an infinite reward in the episodes with these seeds, on which an agent's training diverges."""

    def __init__(self, seeds=()):
        super().__init__()
        self.seeds = seeds

    def reset(self, *, seed=None, options=None):
        self.broken = seed in self.seeds
        return super().reset(seed=seed)

    def step(self, action):
        obs, reward, *rest = super().step(action)
        return obs, np.inf if self.broken else reward, *rest


gymnasium.register("Brittle-v0", Brittle, max_episode_steps=12)


class Fussy(Ledge):
    """Three pushes, of which it allows two at a time. Its step has six values, and it counts who is open."""

    action_space, open = spaces.Discrete(3), 0

    def __init__(self):
        super().__init__()
        Fussy.open += 1

    def action_masks(self):
        return np.arange(3) != self.t % 3

    def step(self, action):
        assert self.action_masks()[action]
        self.x, self.t = self.x + self.stride * (action - 1), self.t + 1
        return self._seen(), self.x, float(self.t % 2), False, False, {}

    def close(self):
        Fussy.open -= 1


gymnasium.register("Fussy-v0", Fussy, max_episode_steps=12)
