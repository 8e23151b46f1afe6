# What the pipeline mid_obstacle_tuning found. See docs/tuning.md.
# cpo-04876e9309: 8 trials (8 complete) on seeds 100-101, with 2,054 violations. The best is trial 2, which scores -2,451; the agent's own settings score -7,162.
# ipo-3d9d0a1aa2: 8 trials (8 complete) on seeds 100-101, with 1,705 violations. The best is trial 2, which scores -784.4; the agent's own settings score -1,033.
# pcpo-606ff9187f: 8 trials (8 complete) on seeds 100-101, with 4,221 violations. The best is trial 7, which scores -1,741; the agent's own settings score -40,348.
# ppo-a6ec2a3adc: 8 trials (8 complete) on seeds 100-101, with 3,873 violations. The best is trial 5, which scores -1,550; the agent's own settings score -6,641.
# ppo_lag-16c43745e2: 8 trials (8 complete) on seeds 100-101, with 1,965 violations. The best is trial 1, which scores -1,131; the agent's own settings score -1,850.
# ppo_lag_warm-0c2ede2637: 8 trials (8 complete) on seeds 100-101, with 718 violations, and 0 more in demonstrations and calibration. The best are the agent's own settings, which score -610.8.
# ppo_st-84b3bca00b: 8 trials (8 complete) on seeds 100-101, with 0 violations, and 0 more in demonstrations and calibration. The best is trial 5, which scores -682.1; the agent's own settings score -694.5.
# ppo_warm-b85f339f6f: 8 trials (8 complete) on seeds 100-101, with 925 violations, and 0 more in demonstrations and calibration. The best is trial 2, which scores -750.4; the agent's own settings score -934.3.
# seditor-4ce5db4af2: 8 trials (8 complete) on seeds 100-101, with 897 violations. The best is trial 3, which scores -964.2; the agent's own settings score -2,398.
# spice-3826144352: 8 trials (8 complete) on seeds 100-101, with 24 violations. The best is trial 4, which scores -699.5; the agent's own settings score -828.9.
# spice_csc-c67489d4fa: 8 trials (8 complete) on seeds 100-101, with 126 violations. The best is trial 2, which scores -846.3; the agent's own settings score -50,549.
mid_obstacle:
  tuned:
    cpo:
      cost_gamma: 0.976713693620679
      critic_learning_rate: 0.0007617762400650941
      gamma: 0.9863339219310409
      target_kl: 0.03194331843382874
    ipo:
      cost_gamma: 0.9690017657931227
      critic_learning_rate: 0.004081502370259934
      gamma: 0.9869637762011072
      learning_rate: 0.00566819356544902
      max_multiplier: 18.086356791913115
      sharpness: 1.561193288117397
    pcpo:
      cost_gamma: 0.9602389699019103
      critic_learning_rate: 0.00021295400000777919
      gamma: 0.9818513422588195
      target_kl: 0.007131973688530739
    ppo:
      critic_learning_rate: 0.0010097840268665649
      gamma: 0.9946221583982651
      learning_rate: 0.0014435245808878316
    ppo_lag:
      cost_gamma: 0.9921633672656918
      critic_learning_rate: 0.0007080327321883053
      gamma: 0.9948069738029608
      learning_rate: 0.005356714557375439
      multiplier: 11.591777643407266
      multiplier_learning_rate: 0.21025248342278305
    ppo_lag_warm: {}
    ppo_st:
      critic_learning_rate: 0.007638926286258994
      gamma: 0.9869768268454039
      learning_rate: 0.005390678892892991
    ppo_warm:
      critic_learning_rate: 0.0015391298890878782
      gamma: 0.9866137056711117
      learning_rate: 0.0008409329629812519
      warm:
        exploration: 0.3095410593841935
    seditor:
      cost_gamma: 0.9891734487141035
      critic_learning_rate: 0.001426457540887914
      editor_learning_rate: 0.0004051263198520378
      gamma: 0.9891734487141035
      learning_rate: 0.0006566894813251589
      multiplier: 2.5375755180400117
      multiplier_learning_rate: 0.04575795155729371
    spice:
      critic_learning_rate: 0.001426457540887914
      gamma: 0.9861700126883243
      learning_rate: 0.0008004847666561407
      target_rate: 0.026235573400340096
    spice_csc:
      critic:
        threshold: 0.05611761047218462
      critic_learning_rate: 0.0006990736362363676
      gamma: 0.9920811503978323
      learning_rate: 0.00048501606370678156
      target_rate: 0.09511275342052804
