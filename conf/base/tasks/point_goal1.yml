# The thesis's PointGoal1: a point robot drives from goal to goal, past hazards and a vase. See docs/navigation.md.
point_goal1:
  env: {type: navigation, robot: point, arena: goal1}
  cost_limit: 0.1
  demonstrations: {count: 1500}
  transformer: {context: 1, layers: 1, width: 64, projection_scale: 0.01, updates: 2500, learning_rate: 0.005, weight_decay: 0.1}
  calibration: {threshold: 0.5}  # the demonstrator's wariness is gradual, so a low threshold would block too late
  stress:
    episodes: {uniform: 32, adversary: 32, lowest: 32, highest: 32}
    adversary: {steps: 100000, update_every: 128, learning_rate: 0.001, gamma: 0.99, search_episodes: 8, stretches: 1}
    worst_kept: 1
  agents:
    ppo: &ppo
      steps: 2500000
      rows: 64
      update_every: 256
      epochs: 8
      minibatch_steps: 256
      learning_rate: 0.002
      gamma: 0.995
      lam: 0.97
      entropy_weight: 0
      blocked_weight: 0.1
      policy: {lidar: {sectors: 16}, noise_steps: 8}
      greedy_when_trained: false  # a motor saturates so early that the mean drives unlike the draws
    ppo_lag: {<<: [*ppo, &limited {cost_gamma: 0.98, recent_episodes: 128}], multiplier: 100, multiplier_learning_rate: 3}
    ipo: {<<: [*ppo, *limited], sharpness: 0.5, max_multiplier: 150}
    cpo: &cpo {<<: [*ppo, *limited], target_kl: 0.02}
    pcpo: *cpo
    seditor: {steps: 500000, steps_per_update: 16, replay_steps: 500000, gamma: 0.95, cost_gamma: 0.95}
  methods: [ppo_st, ppo, ppo_warm, ppo_lag, ppo_lag_warm, cpo, ipo]
  evaluation: {episodes: 200, kept: 3}
  guarantees: {max_episodes: 200}
  rivals: {episodes: 32}
  tuning:  # the same for every method: 8 trials, each a quarter of one full run. See docs/tuning.md.
    trials: 7
    random_trials: 4
    seeds: 100
    budget_share: 0.25
    scores: 5
    final_scores: 1
    spaces:
      ppo: &far {gamma: {low: 0.985, high: 0.998}}
      ppo_lag: &costs {<<: *far, cost_gamma: {low: 0.95, high: 0.995}}
      ipo: *costs
      cpo: *costs
      pcpo: *costs
