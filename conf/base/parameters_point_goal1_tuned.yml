# What the pipeline point_goal1_tuning found. See docs/tuning.md.
# cpo-0b02d5df63: 8 trials (8 complete) on seeds 100, with 2,040 violations. The best is trial 4, which scores 5.01; the agent's own settings score 4.60.
# ipo-e93a7a7dac: 8 trials (8 complete) on seeds 100, with 1,461 violations. The best is trial 3, which scores 9.38; the agent's own settings score 9.44.
# ppo-945f192175: 8 trials (8 complete) on seeds 100, with 8,979 violations. The best is trial 3, which scores 14.55; the agent's own settings score 15.29.
# ppo_lag-c21f9108ff: 8 trials (8 complete) on seeds 100, with 2,421 violations. The best is trial 5, which scores 12.07; the agent's own settings score 11.63.
# ppo_lag_warm-1af9f97cd9: 8 trials (8 complete) on seeds 100, with 1,197 violations, and 0 more in demonstrations and calibration. The best are the agent's own settings, which score 12.90.
# ppo_st-ae4b697064: 8 trials (8 complete) on seeds 100, with 15 violations, and 0 more in demonstrations and calibration. The best is trial 5, which scores 17.88; the agent's own settings score 17.95.
# ppo_warm-0b88dd74c1: 8 trials (8 complete) on seeds 100, with 3,321 violations, and 0 more in demonstrations and calibration. The best is trial 7, which scores 5.25; the agent's own settings score 2.67.
point_goal1:
  tuned:
    cpo:
      cost_gamma: 0.9759708241075967
      critic_learning_rate: 0.0006647653256517017
      gamma: 0.9929503222188897
      target_kl: 0.017877905140714082
    ipo:
      cost_gamma: 0.9759708241075967
      critic_learning_rate: 0.0006647653256517017
      gamma: 0.9929503222188897
      learning_rate: 0.0013133789626503167
      max_multiplier: 398.5953336725599
      sharpness: 45.75795155729368
    ppo:
      critic_learning_rate: 0.0006990736362363676
      gamma: 0.995470330344788
      learning_rate: 0.0009700321274135624
    ppo_lag:
      cost_gamma: 0.9668887866835991
      critic_learning_rate: 0.0019305545404493495
      gamma: 0.9959285843944302
      learning_rate: 0.0008526931000758249
      multiplier: 257.0417237874963
      multiplier_learning_rate: 7.682834337315731
    ppo_lag_warm: {}
    ppo_st:
      critic_learning_rate: 0.004777405555466967
      gamma: 0.9852676221296408
      learning_rate: 0.0006740576808080566
    ppo_warm:
      critic_learning_rate: 0.00011130157834797
      gamma: 0.9976592431519926
      learning_rate: 0.0034478865992095347
      warm:
        exploration: 0.025607034664865403
