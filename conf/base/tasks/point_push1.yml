# The thesis's PointPush1: a point robot pushes a box to the goal, past hazards and a pillar. See docs/navigation.md.
point_push1:
  env: {type: navigation, robot: point, arena: push1}
  cost_limit: 0.1
  demonstrations: {count: 1000}
  transformer: {context: 1, layers: 1, width: 64, projection_scale: 0.01, updates: 2000, learning_rate: 0.005, weight_decay: 0.1}
  calibration: {threshold: 0.5}  # the demonstrator's wariness is gradual, so a low threshold would block too late
  stress:
    episodes: {uniform: 32, adversary: 32, lowest: 32, highest: 32}
    adversary: {steps: 100000, update_every: 128, learning_rate: 0.001, gamma: 0.99, search_episodes: 8, stretches: 1}
    worst_kept: 1
  agents:
    ppo: &ppo
      <<: &on_policy {steps: 1000000, rows: 32, update_every: 256, learning_rate: 0.001, entropy_weight: 0, blocked_weight: 0.1}
      minibatch_steps: 1024
    ppo_lag: {<<: *ppo, cost_gamma: 0.98, multiplier: 50, multiplier_learning_rate: 2}
    ipo: {<<: *ppo, cost_gamma: 0.98}
    cpo: &cpo {<<: *on_policy, update_every: 512, epochs: 3, minibatch_steps: 256, cost_gamma: 0.97, excess_per_step: false}
    pcpo: *cpo
    seditor: {steps: 500000, replay_steps: 500000, gamma: 0.95, cost_gamma: 0.95}
  methods: [ppo_st, ppo, ppo_lag, cpo]
  evaluation: {episodes: 50, kept: 3}
  guarantees: {max_episodes: 50}
  rivals: {episodes: 32}
  tuning: {methods: [cpo], budget_share: 0.25}
