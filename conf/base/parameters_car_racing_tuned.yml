# What the pipeline car_racing_tuning found. See docs/tuning.md.
# cpo-88af285b2d: 8 trials (8 complete) on seeds 100-101, with 1,116 violations. The best are the agent's own settings, which score -9,331.
# ipo-f9fb8353b7: 8 trials (8 complete) on seeds 100-101, with 10,196 violations. The best is trial 2, which scores -6,378; the agent's own settings score -24,362.
# pcpo-570e3c9f0d: 8 trials (8 complete) on seeds 100-101, with 1,414 violations. The best is trial 6, which scores -8,209; the agent's own settings score -38,010.
# ppo-b5059458be: 8 trials (8 complete) on seeds 100-101, with 13,709 violations. The best is trial 2, which scores -22,868; the agent's own settings score -77,837.
# ppo_lag-92ecbe5269: 8 trials (8 complete) on seeds 100-101, with 2,093 violations. The best are the agent's own settings, which score -8,028.
# ppo_lag_warm-618e1c2b39: 8 trials (8 complete) on seeds 100-101, with 1,786 violations, and 0 more in demonstrations and calibration. The best is trial 5, which scores -2,584; the agent's own settings score -6,700.
# ppo_st-b06080f26d: 8 trials (8 complete) on seeds 100-101, with 33 violations, and 0 more in demonstrations and calibration. The best is trial 2, which scores -3,314; the agent's own settings score -3,420.
# ppo_warm-e35738c58a: 8 trials (8 complete) on seeds 100-101, with 1,029 violations, and 0 more in demonstrations and calibration. The best is trial 5, which scores -3,539; the agent's own settings score -9,100.
car_racing:
  tuned:
    cpo: {}
    ipo:
      cost_gamma: 0.9690017657931227
      critic_learning_rate: 0.004081502370259934
      gamma: 0.9869637762011072
      learning_rate: 0.00566819356544902
      max_multiplier: 18.086356791913115
      sharpness: 1.561193288117397
    pcpo:
      cost_gamma: 0.993282822030884
      critic_learning_rate: 0.0009337337616684455
      gamma: 0.9864472998442606
      target_kl: 0.005500582748444692
    ppo:
      critic_learning_rate: 0.008576547988899563
      gamma: 0.9889045645402263
      learning_rate: 0.0008960103169179488
    ppo_lag: {}
    ppo_lag_warm:
      cost_gamma: 0.9939807436209308
      critic_learning_rate: 0.001507740687242362
      gamma: 0.9820038173729111
      learning_rate: 0.003410317233028837
      multiplier: 3.94752188189769
      multiplier_learning_rate: 0.37911540143466294
      warm:
        exploration: 0.0768602220524888
    ppo_st:
      critic_learning_rate: 0.008576547988899563
      gamma: 0.9889045645402263
      learning_rate: 0.0008960103169179488
    ppo_warm:
      critic_learning_rate: 0.008532553968271952
      gamma: 0.9814237674171753
      learning_rate: 0.004584934258444004
      warm:
        exploration: 0.0652859094948705
