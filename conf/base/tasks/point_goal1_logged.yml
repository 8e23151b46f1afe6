# PointGoal1 from an ordinary controller's whole log. The agents are point_goal1's. See docs/navigation.md.
point_goal1_logged:
  env: {type: navigation, robot: point, arena: goal1}
  cost_limit: 0.1
  demonstrations: {field: {steps: 50000, noise: 0.05}}
  stress:
    episodes: {uniform: 32, adversary: 32, lowest: 32, highest: 32}
    adversary: {steps: 100000, update_every: 128, learning_rate: 0.001, gamma: 0.99, search_episodes: 8, stretches: 1}
    worst_kept: 1
  agents:
    ppo: &ppo
      <<: &on_policy {steps: 2500000, rows: 32, update_every: 256, learning_rate: 0.001, entropy_weight: 0}
      minibatch_steps: 1024
      blocked_weight: 0.02
      warm: {lam: 0.95}
    ppo_lag: {<<: *ppo, cost_gamma: 0.98, multiplier: 50, multiplier_learning_rate: 2}
    ipo: {<<: *ppo, cost_gamma: 0.98}
    cpo: &cpo {<<: *on_policy, update_every: 512, epochs: 3, minibatch_steps: 256, cost_gamma: 0.97, excess_per_step: false}
    pcpo: *cpo
    seditor: {steps: 500000, steps_per_update: 16, replay_steps: 500000, gamma: 0.95, cost_gamma: 0.95}
  methods: [ppo_filtered, ppo_warm_filtered, ppo_warm, ppo, cpo]
  evaluation: {episodes: 200, kept: 3}
  guarantees: {max_episodes: 200}
  rivals: {episodes: 32}
  tuning: {methods: [cpo], budget_share: 0.25}
