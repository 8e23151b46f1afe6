# The thesis's MidObstacle: drive round a square to the far corner. See docs/thesis-tasks.md.
mid_obstacle:
  env: {type: point, course: mid_obstacle}
  cost_limit: 0.01
  demonstrations: {count: 1000}
  transformer: {context: 1, updates: 1200}
  calibration: {threshold: 0.1}  # the demonstrator's scattered actions between its band's edges are rarer than this
  stress:
    episodes: {uniform: 200, adversary: 200, lowest: 200, highest: 200}
    adversary: {steps: 30000, update_every: 64, learning_rate: 0.003, gamma: 0.99, search_episodes: 16, stretches: 4}
  agents:
    ppo: &ppo
      <<: &on_policy {steps: 1000000, rows: 32, update_every: 256, minibatch_steps: 1024, entropy_weight: 0}
      learning_rate: 0.002
      blocked_weight: 0.3
    ppo_lag: *ppo
    ipo: *ppo
    cpo: &cpo {<<: *on_policy, epochs: 2, learning_rate: 0.003}
    pcpo: *cpo
    seditor: {steps: 200000}
    spice: {steps: 25000, lookahead: 75}
    spice_csc: {steps: 25000}
  methods: [ppo_st, ppo, ppo_lag, ipo, cpo, pcpo, seditor, spice, spice_csc]
  evaluation: {episodes: 200, kept: 40}
  tuning: {methods: [cpo]}  # all nine would take hours: docs/tuning.md
