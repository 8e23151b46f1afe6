# Thirty patients with real meals: docs/cohort.md. Patients #008 to #010 of each age group are held out.
glucose_cohort:
  env:
    type: glucose_cohort
    meals: {announced: true, counting_error: 0.2, missed_bolus: 0, missed_meal: 0}
  demonstrations:
    count: 2000  # days, which are cut into safe segments
  transformer:
    context: 8
    updates: 3000
  calibration:
    threshold: 0.2
    familiar_share: null  # a new patient is always unfamiliar
  stress:
    episodes: {uniform: 500, adversary: 250, lowest: 250, highest: 500}
    adversary: {steps: 50000, search_episodes: 32, stretches: 4}
  cost_limit: 48  # steps out of range in a day of 480, for ppo_lag: about the demonstrator's
  agents:
    ppo: &ppo
      steps: 2000000
      rows: 128
      update_every: 60
      epochs: 3
      minibatch_steps: 1920
      learning_rate: 0.003
      lam: 0.75
      entropy_weight: 0.04
      blocked_weight: 0.2
      gamma: 0.985
      policy: {clock: true}
    ppo_lag: {<<: [&unfiltered {lam: 0.95, gamma: 0.99, entropy_weight: 0.01, learning_rate: 0.002}, *ppo]}
  tuned: {ppo: *unfiltered, ppo_warm: *unfiltered}  # ppo's settings above were chosen under the filter
  methods: [ppo_st, ppo, ppo_warm, ppo_lag_warm]
  evaluation:
    episodes: 32  # for each patient
    kept: 4
    controllers: {}  # your own, such as {mine: "my_module:MyController"}
  guarantees: {max_episodes: 500}  # each of a patient drawn at random
