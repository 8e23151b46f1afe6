"""PPO-Lagrangian and CPO with the thesis's settings, against OmniSafe if OMNISAFE_PYTHON names a Python that has it.

On Python 3.11, install omnisafe 0.5.0 and safety-gymnasium 1.0.0 with --no-deps, beside NumPy 1.23.5, pandas 2.0.3,
Gymnasium 0.28.1, MuJoCo 2.3.3, psutil and their other dependencies, and make the arrays in safety-gymnasium's
assets/color.py hashable. On PointGoal1, OmniSafe runs its stock task, which is cheaper than the thesis's.
"""

import json
import os
import subprocess
from functools import partial
from pathlib import Path

import yaml

from benchmarks.harness import Figure, print_table, rate
from handrail.agents.cpo import CpoConfig
from handrail.agents.ppo import LagrangianConfig
from handrail.experiment.components import make_env
from handrail.experiment.config import TaskConfig
from handrail.experiment.train import train_in

STEPS = 40_000
HERE = Path(__file__).parent


def peer_rate(python: str, name: str, env: str, config: LagrangianConfig | CpoConfig, cost_limit: float) -> float:
    layers = {"hidden_sizes": config.policy.hidden, "activation": config.policy.activation}
    settings = {
        "train_cfgs": {"total_steps": STEPS, "vector_env_nums": config.rows, "torch_threads": 1},
        "algo_cfgs": {
            "steps_per_epoch": config.rows * config.update_every,
            "update_iters": config.epochs,
            "batch_size": config.minibatch_steps,
            "target_kl": config.target_kl,
            "gamma": config.gamma,
        },
        "model_cfgs": {"actor": dict(layers), "critic": layers | {"lr": config.critic_learning_rate}},
    }
    if isinstance(config, LagrangianConfig):
        settings["model_cfgs"]["actor"]["lr"] = config.learning_rate
        settings["lagrange_cfgs"] = {"cost_limit": cost_limit, "lambda_lr": config.multiplier_learning_rate}
    else:
        settings["algo_cfgs"]["cost_limit"] = cost_limit
    command = [python, HERE / "omnisafe_peer.py", name, env, json.dumps(settings)]
    printed = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return STEPS / float(printed.split()[-1])


def main() -> list[Figure]:
    paper = yaml.safe_load((HERE.parent / "conf" / "paper" / "parameters.yml").read_text())
    static = TaskConfig.parse(paper["mid_obstacle"] | {"env": {"type": "point", "published": True}})
    robot = TaskConfig.parse(paper["point_goal1"] | {"env": {"type": "navigation"}})
    python, rows, figures = os.environ.get("OMNISAFE_PYTHON"), [], []
    for name, env, task, config, target in (
        ("PPOLag", "MidObstacle", static, static.agents.ppo_lag, 3),
        ("CPO", "MidObstacle", static, static.agents.cpo, 3),
        ("PPOLag", "SafetyPointGoal1", robot, robot.agents.ppo_lag, 10),  # its stock task, which is cheaper than ours
    ):
        train = partial(train_in, filter=None, seed=0, cost_limit=task.cost_limit)
        train(make_env(task.env, config.rows), config.model_copy(update={"steps": 100}))  # compiles
        ours = rate(partial(train, make_env(task.env, config.rows), config.model_copy(update={"steps": STEPS})), STEPS)
        theirs = python and peer_rate(python, name, f"{env}-v0", config, task.cost_limit)
        what = f"{name} on {env.removeprefix('Safety')}"
        rows.append((what, f"{ours:,.0f}", f"{theirs:,.0f}" if theirs else "not run"))
        if theirs:
            figures.append(Figure.at_least(what, "OmniSafe", ours / theirs, target))
    print_table(["Training steps a second", "Ours", "OmniSafe"], rows)
    return figures


if __name__ == "__main__":
    main()
