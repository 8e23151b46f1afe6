# The dissertation's type 1 diabetes task. Settings that are left out keep their defaults: docs/configuration.md.
glucose:
  env:
    type: glucose
    simulator: handrail  # or simglucose
    patient: "adolescent#002"
    meals: [[7, 0.2], [13, 0.5]]  # hours, grams
    horizon: 361
  demonstrations:
    count: 900
  transformer:
    context: 64
    updates: 2500
  stress:
    episodes: {uniform: 10000, adversary: 1000, lowest: 1000, highest: 1000}
    adversary:
      steps: 100000
      update_every: 64
      learning_rate: 0.003
      entropy_weight: 0.01
      gamma: 0.99
      search_episodes: 128
      policy: {clock: true, traces: [4, 16, 48]}
  cost_limit: 2  # unsafe steps an episode, for ppo_lag and cpo; sensor noise alone causes about 1
  agents:
    ppo: &ppo
      steps: 1083000
      rows: 30
      update_every: 361
      minibatch_steps: 1024
      learning_rate: 0.002
      gamma: 0.985
      lam: 0.99  # insulin acts over hours; with short traces the unfiltered agent is unstable
      policy: {traces: [4, 16, 48]}
    ppo_lag: *ppo
    cpo: *ppo
    reinforce:
      episodes: 3000
      rows: 10
      learning_rate: 0.003
      entropy_weight: 0.01
      gamma: 0.98
      policy: {hidden: [128], activation: relu, clock: true, traces: [4, 16, 48]}
  methods: [ppo_st, ppo, ppo_offline]
  evaluation:
    episodes: 1000
