"""PPO with masks against sb3-contrib's MaskablePPO: one Gymnasium environment, mask, network and set of settings."""

from functools import partial

import gymnasium
import numpy as np
from sb3_contrib import MaskablePPO
from stable_baselines3.common.vec_env import DummyVecEnv

from benchmarks.harness import Figure, print_table, rate, report
from handrail.agents.ppo import PpoConfig
from handrail.core.protocols import Guard, Verdict
from handrail.envs.external import External, ExternalConfig
from handrail.experiment.train import train_in

# Without the dose rules, which would change our side's mask and not the peer's
ENV = ExternalConfig.parse(
    {"id": "handrail/Glucose-v0", "kwargs": {"dose_rules": False}, "horizon": 361, "violation": {"info_key": "cost"}}
)
# For each reading, the doses near one that rises with it. A table, so that the mask costs neither side much.
MASKS = abs(np.arange(15) - np.clip(np.arange(601)[:, None] // 24, 0, 14)) <= 3
SETTINGS = {
    "MaskablePPO's defaults": PpoConfig(rows=1, update_every=2048, epochs=10, minibatch_steps=64, steps=8192),
    "Our defaults": PpoConfig(steps=40_960),
    "The glucose task's": PpoConfig(rows=30, update_every=361, minibatch_steps=1024, steps=64_980),
}


class Masked(gymnasium.ObservationWrapper):
    def observation(self, obs: np.ndarray) -> np.ndarray:
        self.reading = int(obs[0])
        return obs

    def action_masks(self) -> np.ndarray:
        return MASKS[self.reading]


class Table:
    def start(self, n_rows: int) -> Guard:
        return lambda moment: Verdict.plain(MASKS[moment.obs[:, 0].astype(int)])


def theirs(config: PpoConfig) -> None:
    """Its default networks are ours: an actor and a critic, each with two tanh layers of 64."""
    envs = DummyVecEnv([lambda: Masked(gymnasium.make(ENV.id, max_episode_steps=ENV.horizon))] * config.rows)
    settings = {
        "n_steps": config.update_every,
        "n_epochs": config.epochs,
        "batch_size": config.minibatch_steps,
        "learning_rate": config.learning_rate,
        "ent_coef": config.entropy_weight,
    }
    MaskablePPO("MlpPolicy", envs, seed=0, device="cpu", **settings).learn(config.steps)


def ours(config: PpoConfig) -> None:
    train_in(External(ENV, config.rows), config, Table(), seed=0)


def main() -> list[Figure]:
    rows, ratios = [], []
    for train in (ours, theirs):  # compiles and imports
        train(PpoConfig(rows=2, update_every=32, minibatch_steps=64, steps=64))
    for name, config in SETTINGS.items():
        mine, peer = (rate(partial(train, config), config.steps) for train in (ours, theirs))
        ratios.append(mine / peer)
        shape = config.rows, config.update_every, config.epochs, config.minibatch_steps
        rows.append((name, *shape, f"{mine:,.0f}", f"{peer:,.0f}"))
    print_table(["Settings", "Rows", "Steps a row", "Epochs", "Minibatch", "Ours, steps/s", "MaskablePPO"], rows)
    return [Figure.at_least("PPO with masks, the least of three settings", "MaskablePPO", min(ratios), 2)]


if __name__ == "__main__":
    report(main())
