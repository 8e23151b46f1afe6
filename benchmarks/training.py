"""Filtered PPO on the glucose task, against sb3-contrib's MaskablePPO on simglucose with the same filter."""

import gymnasium
import numpy as np
import torch
from sb3_contrib import MaskablePPO

from benchmarks.harness import Figure, default_task, print_table, rate, report, shared_filter
from handrail.experiment.train import train
from handrail.filters.transformer.filter import SafetyTransformer

PEER_STEPS = 2048


class Reencoding(gymnasium.Wrapper):
    """Masks with the same network, run over the episode's whole history at every step."""

    def __init__(self, env: gymnasium.Env, model: SafetyTransformer) -> None:
        super().__init__(env)
        self.model = model

    def reset(self, **options: object) -> tuple:
        obs, info = self.env.reset(**options)
        self.seen, self.before = [obs], [-1]
        return obs, info

    def step(self, action: int) -> tuple:
        result = self.env.step(action)
        self.seen.append(result[0])
        self.before.append(int(action))
        return result

    @torch.inference_mode()
    def action_masks(self) -> np.ndarray:
        fitted, obs = self.model.fitted, np.array(self.seen)
        inputs = fitted.tokenizer.tokens(obs, np.arange(len(obs)), np.array(self.before)), fitted.tokenizer.numbers(obs)
        logits = fitted.network(*(torch.from_numpy(x[None]) for x in inputs))[:, -1].numpy()
        return self.model.threshold.decide(logits, np.zeros(1, bool)).allowed[0]


def main() -> list[Figure]:
    task = default_task("glucose")
    model, ppo = shared_filter("glucose"), task.agents.ppo
    train(task.env, ppo.model_copy(update={"steps": 1000}), model, 0)  # compiles
    env = Reencoding(gymnasium.make("handrail/Glucose-v0", simulator="simglucose"), model)
    settings = {"n_epochs": ppo.epochs, "batch_size": ppo.minibatch_steps, "gamma": ppo.gamma}
    peer = MaskablePPO("MlpPolicy", env, n_steps=PEER_STEPS, seed=0, device="cpu", **settings)
    theirs = rate(lambda: peer.learn(PEER_STEPS), PEER_STEPS)
    ours = rate(lambda: train(task.env, ppo, model, 0), ppo.steps)
    rows = [("MaskablePPO on simglucose, re-encoding", PEER_STEPS, theirs), ("Ours", ppo.steps, ours)]
    print_table(["Filtered PPO", "Steps", "Steps/s"], [(name, f"{n:,}", f"{value:,.0f}") for name, n, value in rows])
    return [Figure.at_least("Filtered PPO on glucose, end to end", rows[0][0], ours / theirs, 500)]


if __name__ == "__main__":
    report(main())
