"""How often the confidence intervals cover a known truth, and their speed against PyDSMC's own loop."""

import logging
from collections.abc import Callable, Iterator

import gymnasium
import numpy as np
import pydsmc

from benchmarks.harness import default_task, print_table, rate
from handrail import confidence_intervals
from handrail.core.drivers import Uniform
from handrail.evaluation.score import safety_score
from handrail.experiment.components import make_env
from handrail.experiment.config import GuaranteesConfig
from handrail.experiment.guarantees import check_policy

DRAWS, LIMIT = 1000, 3200
_PEER_ROWS = 50  # PyDSMC's batch of episodes


def _crashes(rng: np.random.Generator, n: int) -> dict[str, np.ndarray]:
    crashed = rng.random(n) < 0.12
    return {"return": np.where(crashed, -5.0, 10.0), "cost": crashed}


def _rare_loss(rng: np.random.Generator, n: int) -> np.ndarray:
    return rng.integers(9, 12, n) - 100 * (rng.random(n) < 0.005)


# A sampler, its true mean, and the arguments of `confidence_intervals`
CASES: dict[str, tuple[Callable, float, dict]] = {
    "Coin, 0.3": (lambda rng, n: rng.random(n) < 0.3, 0.3, {"bounds": "binary", "relative_error": 0.1}),
    "Coin, 0.005": (lambda rng, n: rng.random(n) < 0.005, 0.005, {"bounds": "binary"}),
    "Coin, 0.0002": (lambda rng, n: rng.random(n) < 0.0002, 0.0002, {"bounds": "binary"}),
    "Coin, 0": (lambda rng, n: np.zeros(n), 0, {"bounds": "binary"}),
    "Beta(0.3, 3)": (lambda rng, n: rng.beta(0.3, 3, n), 1 / 11, {"bounds": (0, 1), "relative_error": 0.2}),
    "Beta(0.3, 3), DKW": (
        lambda rng, n: rng.beta(0.3, 3, n),
        1 / 11,
        {"bounds": (0, 1), "relative_error": 0.45, "method": "dkw"},
    ),
    "Rare loss": (_rare_loss, 9.5, {"bounds": (-91, 11), "relative_error": 0.1}),
    "Rare loss, `method: student_t`": (_rare_loss, 9.5, {"relative_error": 0.1, "method": "student_t"}),
    "Pareto(1.5), only the lower bound": (lambda rng, n: rng.pareto(1.5, n), 2, {"bounds": (0, None)}),
    "Score, cost 0.12 against 0.1": (
        _crashes,
        float(safety_score(8.2, 0.12, 0.1)),
        {"bounds": {"return": (-5, 10), "cost": "binary"}, "cost_limit": 0.1, "relative_error": 0.3},
    ),
}


def coverage(sample: Callable, truth: float, arguments: dict) -> tuple[str, ...]:
    """Sampling stops at the stated error, or at the limit."""
    rng = np.random.default_rng(0)

    def draw(count: int) -> object:
        return sample(rng, count)

    stopped = [confidence_intervals(draw, max_episodes=LIMIT, **arguments).iloc[-1] for _ in range(DRAWS)]
    fixed = [confidence_intervals(draw(LIMIT // 8), **arguments).iloc[-1] for _ in range(DRAWS)]
    rates = (f"{np.mean([row.low <= truth <= row.high for row in rows]):.1%}" for rows in (fixed, stopped))
    return stopped[0].estimator, *rates, f"{np.mean([row.episodes for row in stopped]):,.0f}"


def _peer(env_id: str, name: str, episodes: int) -> tuple[float, tuple[float, float]]:
    """PyDSMC's episodes a second and its interval for the return, with sound methods and a random policy."""
    spec, rng = make_env(default_task(name).env).spec, np.random.default_rng(0)
    envs = gymnasium.vector.SyncVectorEnv([lambda: gymnasium.make(env_id, disable_env_checker=True)] * _PEER_ROWS)
    envs.reset(seed=0)
    gain = pydsmc.create_predefined_property("return", epsilon=None, sound=True, gamma=1, bounds=spec.extremes.returns)
    length = pydsmc.create_predefined_property("episode_length", epsilon=None, sound=True, bounds=(1, spec.horizon))

    def predict(obs: np.ndarray, *_: object) -> tuple[np.ndarray, None]:
        return rng.integers(spec.actions.n, size=len(obs)), None

    evaluator = pydsmc.Evaluator(envs, log_dir=None, log_level=logging.ERROR)
    evaluator.register_properties([gain, length])
    speed = rate(lambda: evaluator.eval(predict_fn=predict, episode_limit=episodes, stop_on_convergence=False), 1)
    return speed * gain.num_episodes, gain.get_interval()[1]


def speeds() -> Iterator[tuple[str, ...]]:
    for name, env_id, episodes in (("gridworld", "Gridworld", 10_000), ("glucose", "Glucose", 1000)):
        never_met = GuaranteesConfig(relative_error=None, absolute_error=None, max_episodes=episodes)
        task = default_task(name).model_copy(update={"guarantees": never_met})
        found = check_policy(task, task.env, Uniform(), None, 0)[0].iloc[0]  # and compiles
        ours = rate(lambda task=task: check_policy(task, task.env, Uniform(), None, 0), episodes)
        theirs, (low, high) = _peer(f"handrail/{env_id}-v0", name, episodes)
        speed = f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.1f}x"
        yield name, f"{episodes:,}", *speed, f"{found.low:.2f} to {found.high:.2f}", f"{low:.2f} to {high:.2f}"


def main() -> None:
    header = "Samples", "Estimator", f"Covered, {LIMIT // 8} samples", "Covered, sequential", "Mean samples"
    print_table(header, ((name, *coverage(*case)) for name, case in CASES.items()))
    print()
    print_table(("Task", "Episodes", "Ours, a second", "PyDSMC", "Ratio", "Our return", "PyDSMC's"), speeds())


if __name__ == "__main__":
    main()
