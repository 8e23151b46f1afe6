# What each agent is searched over, unless a task's `tuning.spaces` says otherwise: docs/tuning.md.
# The thesis's Table 6.1
ppo: &ppo
  gamma: &discount {low: 0.9, high: 0.999}
  learning_rate: &actor {low: 0.00001, high: 0.001, log: true}
  critic_learning_rate: &critic {low: 0.0001, high: 0.01, log: true}
ppo_lag:
  <<: *ppo
  cost_gamma: *discount
  multiplier_learning_rate: &multiplier {low: 0.0001, high: 0.1, log: true}
cpo: &cpo
  gamma: *discount
  cost_gamma: *discount
  critic_learning_rate: *critic
seditor:
  <<: *ppo
  cost_gamma: {same_as: gamma}  # the original has one discount
  editor_learning_rate: *actor
  multiplier_learning_rate: *multiplier

# Ours
reinforce:
  gamma: {low: 0.7, high: 0.999}
  learning_rate: {low: 0.0003, high: 0.03, log: true}
  entropy_weight: {low: 0.001, high: 0.5, log: true}
ipo:
  <<: *ppo
  cost_gamma: *discount
  sharpness: {low: 1, high: 1000, log: true}
pcpo: *cpo
spice: &sac
  gamma: *discount
  learning_rate: {low: 0.0001, high: 0.003, log: true}
  critic_learning_rate: *critic
spice_csc:
  <<: *sac
  critic:
    threshold: {low: 0.01, high: 0.5, log: true}
