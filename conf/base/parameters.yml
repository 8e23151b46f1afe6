# Each task's settings are in tasks/<task>.yml.
seeds: 0       # one seed, a range such as 0-4, or a list
methods: null  # such as ppo+ppo_st, in place of each task's own
workers: null  # processes; null is one for each core
scheduler: null  # a Dask scheduler, such as tcp://127.0.0.1:8786, whose workers do the jobs: docs/scaling.md
scheduler_wait_seconds: 20  # for it to answer, and to have a worker
checkpoint_seconds: 60  # between two checkpoints of a training; null keeps none
