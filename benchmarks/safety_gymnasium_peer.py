"""Times Safety-Gymnasium 1.0.0 on the thesis's scenes. It runs in OmniSafe's own environment, without Handrail.

Arguments: a task's name, and its numbers of hazards and vases. It prints steps for each second of processor time,
under random actions. Resets, which take about a second each, are not timed.
"""

import sys
import time

import safety_gymnasium

STEPS = 999

if __name__ == "__main__":
    name, hazards, vases = sys.argv[1], *map(int, sys.argv[2:])
    env = safety_gymnasium.make(f"Safety{name}-v0").unwrapped
    task = env.task
    task.lidar_conf.type, task.lidar_conf.num_bins, task.hazards.num = "natural", 64, hazards
    if vases:
        task.vases.num = vases
    task.build_observation_space()
    env.reset(seed=0)
    env.action_space.seed(0)
    actions = [env.action_space.sample() for _ in range(STEPS)]
    start = time.process_time()
    for action in actions:
        obs = env.step(action)[0]
    print(len(obs), STEPS / (time.process_time() - start))
