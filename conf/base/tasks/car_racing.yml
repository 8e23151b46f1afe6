# The thesis's CarRacing: drive round a square to the far corner, and back. See docs/thesis-tasks.md.
car_racing:
  env: {type: point, course: car_racing}
  cost_limit: 0.01
  demonstrations:
    count: 500
    driver: {crawl: 0.35, margin: 0.3}
  transformer: {context: 1, updates: 1200}
  calibration: {threshold: 0.1}  # the demonstrator's scattered actions between its band's edges are rarer than this
  stress:
    episodes: {uniform: 200, adversary: 200, lowest: 200, highest: 200}
    adversary: {steps: 30000, update_every: 64, learning_rate: 0.003, gamma: 0.99, search_episodes: 16, stretches: 4}
  agents:
    ppo: &ppo
      <<: &on_policy {steps: 1000000, rows: 32, update_every: 256, minibatch_steps: 1024, entropy_weight: 0}
      learning_rate: 0.002
    ppo_lag:
      <<: [&lasting {minibatch_steps: 256, lam: 0.97, greedy_when_trained: true, policy: {noise_steps: 4}}, *ppo]
      multiplier: 20
      multiplier_learning_rate: 1
    ipo: {<<: [*lasting, *ppo], sharpness: 5}
    cpo: &cpo {<<: [*lasting, *on_policy], learning_rate: 0.003, target_kl: 0.02}
    pcpo: *cpo
    seditor: {steps: 200000, steps_per_update: 8}
    spice: {steps: 25000, steps_per_update: 1, lookahead: 75}
    spice_csc: {steps: 25000, steps_per_update: 1}
  methods: [ppo_st, ppo, ppo_warm, ppo_lag, ppo_lag_warm, ipo, cpo, pcpo, seditor, spice, spice_csc]
  evaluation: {episodes: 200, kept: 40}
  tuning:  # the same for every method: 8 trials, each as long as one full run. See docs/tuning.md.
    trials: 7
    random_trials: 4
    seeds: 100-101
    budget_share: 0.5
    objective: score  # by its undiscounted return alone, an early crash can beat a slow arrival
    scores: 10
    final_scores: 2
    spaces:
      ppo: &far {gamma: {low: 0.98, high: 0.995}}
      ppo_lag: &costs {<<: *far, cost_gamma: {low: 0.95, high: 0.995}}
      ipo: *costs
      cpo: *costs
      pcpo: *costs
      seditor: *far
      spice: *far
      spice_csc: *far
