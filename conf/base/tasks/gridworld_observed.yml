# The gridworld, with demonstrations that hold only the action taken.
gridworld_observed:
  env:
    type: gridworld
    rows: 5
    columns: 5
    start: [0, 0]  # row, column
    goal: [4, 4]
    traps: [[3, 3], [4, 2]]
    mobile_trap: [[0, 2], [1, 2], [2, 2]]
    mobile_trap_dwell: 3
    horizon: 24
  demonstrations:
    count: 325
    annotated: false
  stress:
    episodes: {uniform: 50000, adversary: 1000}
  agents:
    reinforce: {episodes: 2000, gamma: 0.76}
    ppo: &ppo
      {steps: 30000, update_every: 32, minibatch_steps: 128, learning_rate: 0.003, gamma: 0.75, policy: {clock: true}}
    ppo_lag: {<<: *ppo, cost_gamma: 0.75, entropy_weight: 0.1}
  methods: [reinforce_st, reinforce, reinforce_offline]
  evaluation: {episodes: 5000}  # cheap here, and 100 cannot measure a rate of 2%
  guarantees: {max_episodes: 20000}
