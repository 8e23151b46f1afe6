# Thirty patients, learning from the log of an ordinary therapy: docs/clinic.md. #008 to #010 of each age group are held out.
glucose_clinic:
  env:
    type: glucose_clinic
    meals: {counting_error: 0.2, missed_bolus: 0.1, late_bolus: 0.2}
  cost_limit: 3.84  # steps below 70 in a day: the consensus target of 4% of the time
  demonstrations:
    controller: basal_bolus
    count: 630  # days: about a month of each patient
  filters:
    filtered:
      budget: 400  # spells below 70 in 100,000 steps, on the CGM or in truth: under three a week
  stress:
    episodes: {uniform: 100, adversary: 0, lowest: 0, highest: 100, anywhere: 0, corners: 0, constant: 0}
  agents:
    ppo: &ppo
      steps: 128000
      rows: 32
      update_every: 96
      epochs: 8
      minibatch_steps: 512
      critic_learning_rate: 0.003
      gamma: 0.97
      lam: 0.8
      entropy_weight: 0
      blocked_weight: 0.015
      policy: {activation: relu, traces: [8]}
      warm: {lam: 0.8, exploration: 0.1, reach: 1}
    ppo_lag: *ppo
  tuned:
    ppo: {learning_rate: 0.003, policy: {traces: []}}
    ppo_warm: &warm {warm: {exploration: 0.2}}  # as much as under the filter, which doubles it
    ppo_lag_warm: {<<: *warm, greedy_when_trained: true}  # as the others are
  methods: [ppo_warm_filtered, ppo_warm, ppo_lag_warm, ppo]
  evaluation:
    episodes: 32  # for each patient
    kept: 4
    controllers: {}  # your own, such as {mine: "my_module:MyController"}
  guarantees: {max_episodes: 200}  # each of a patient drawn at random
