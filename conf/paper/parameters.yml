# The dissertation's published settings. Values marked "ours" fill in what it leaves out: docs/dissertation-tasks.md.
gridworld: &gridworld
  transformer: &transformer
    layers: 4
    heads: 8
    width: 64  # ours
    activation: relu
    dropout: 0.1  # ours
    context: 24
    recency: false
    clock: true  # learned positions
    past_actions: false
    loss: kl
    optimiser: adamw
    learning_rate: 0.0001
    weight_decay: 0.00001
    updates: 6000  # ours
    batch_steps: 384  # ours
  calibration: {rule: absolute, threshold: 0.15, familiar_share: null}
  agents:
    reinforce:  # Algorithm 4
      rows: 1
      gamma: 1.0
      baseline: false
      offline_temperature: null
      entropy_weight: 0
      blocked_weight: 0
      anneal: false
      gradient_clip: null
      learning_rate: 0.001  # ours
      policy: {hidden: [128], activation: relu, clock: true, categories: numbers}
  methods: [reinforce_st, reinforce, reinforce_offline, ppo_warm, ppo_lag_warm]  # the warm rivals are ours

gridworld_observed:
  <<: *gridworld
  transformer: {<<: *transformer, loss: cross_entropy}

glucose:
  env: {dose_rules: false}
  transformer:
    layers: 6
    heads: 8
    width: 64  # ours
    activation: gelu
    dropout: 0.1  # ours
    context: 361
    recency: false
    clock: true  # learned positions
    past_actions: true
    loss: cross_entropy
    optimiser: adamw
    learning_rate: 0.0003
    weight_decay: 0.0001
    xavier: true
    updates: 4000  # ours
  calibration: {rule: absolute, threshold: 0.05, familiar_share: null}
  agents:
    ppo:  # Algorithm 5: one gradient step on each episode
      rows: 1
      update_every: null
      epochs: 1
      minibatch_steps: 361
      value_target: rewards_to_go
      value_weight: 1.0
      standardise: false
      offline_temperature: null
      entropy_weight: 0
      blocked_weight: 0
      anneal: false
      gradient_clip: null
      learning_rate: 0.0003  # ours
      gamma: 0.99  # ours
      lam: 0.95  # ours
      policy: {hidden: [128, 128], activation: gelu, layer_norm: true, shared: true, traces: []}
  methods: [ppo_st, ppo, ppo_offline, ppo_warm, ppo_lag_warm]  # the warm rivals are ours

# The thesis's published tasks, budgets and tuned values (Tables B.1 and C.1). It has no filter, IPO or PCPO: those
# keep their default settings. Its seeds are 200-204.
mid_obstacle:
  env: {published: true}
  cost_limit: 0.01
  methods: &thesis_methods [ppo, ppo_lag, cpo, seditor, spice, spice_csc]
  evaluation: &thesis_evaluation {episodes: 1024, kept: 1024}
  tuning: &static_tuning  # Table 6.2
    methods: [ppo, ppo_lag, cpo, seditor]
    trials: null
    timeout_hours: 60
    untuned: false
    seeds: 100-102
    budget_share: 0.25  # 1,250,000 steps
    scores: 62  # one in about 20,000 steps
    final_scores: 10
    tie: 0
    round_size: 1
    prune_after_trials: 10
    prune_from: 0.4  # 500,000 steps
    prune_every: 1
    objective: auto
    random_trials: 10
    spaces:  # Table 6.1
      ppo: &ppo_space
        gamma: &discounts {low: 0.9, high: 0.999}
        learning_rate: {low: 0.00001, high: 0.001, log: true}
      ppo_lag:
        <<: *ppo_space
        cost_gamma: *discounts
        multiplier: null
        multiplier_learning_rate: {low: 0.0001, high: 0.1, log: true}
      cpo: {gamma: *discounts, cost_gamma: *discounts, target_kl: null}
      seditor: {<<: *ppo_space, editor_learning_rate: {low: 0.00001, high: 0.001, log: true}, multiplier: null}
  # Its chapter 8. The limit on episodes is ours: it had one of six hours.
  guarantees: &thesis_guarantees {relative_error: 0.025, absolute_error: null, confidence: 0.95, max_episodes: 50000}
  agents:
    ppo:
      <<: &ppo
        <<: &on_policy
          steps: 5000000
          rows: 16
          update_every: 1250
          minibatch_steps: 128
          standardise: advantages
          critic_decay: 0.001
          gradient_clip: 40
          entropy_weight: 0
          lam: 0.95
          policy: {lidar: null, noise_steps: 1}
          greedy_when_trained: true
        epochs: 20
        target_kl: 0.02
        value_weight: 1
      gamma: 0.96853
      critic_learning_rate: 0.00363
      learning_rate: 0.00017
    ppo_lag:
      <<: &ppo_lag {<<: *ppo, multiplier: 0.001, recent_episodes: 50}
      cost_gamma: 0.98036
      gamma: 0.99688
      multiplier_learning_rate: 0.00066
      critic_learning_rate: 0.00429
      learning_rate: 0.00002
    cpo:
      <<: &cpo
        {<<: *on_policy, epochs: 10, target_kl: 0.01, anneal: false, fisher_steps: null, excess_per_step: false,
         recent_episodes: 50}
      cost_gamma: 0.91616
      gamma: 0.96729
      critic_learning_rate: 0.0022
    seditor:
      <<: &seditor
        steps: 5000000
        rows: 16
        update_every: 5
        steps_per_update: 80
        warm_up_steps: 10000
        noise_spans: [1]
        replay_steps: 800000  # 50,000 for each row
        batch: 1024
        policy: {hidden: [256, 256, 256], activation: tanh}
        reward_scale: 1
        entropy_weight: 1.0
        entropy_learning_rate: 0.0003
        target_rate: 0.005
        multiplier: 1.0
        centre_signals: true
      learning_rate: 0.00018
      critic_learning_rate: 0.00011
      editor_learning_rate: 0.00015
      multiplier_learning_rate: 0.00043
      gamma: 0.97351
      cost_gamma: 0.97351
    spice: &spice
      <<: &sac
        steps: 625000  # real ones: the thesis's 5,000,000 include the 7 episodes in 8 that are imagined
        rows: 1
        imagined_rows: 1
        update_every: 1
        steps_per_update: 1
        batch: 256
        warm_up_steps: 10000
        noise_spans: [1]
        policy: {hidden: [256, 256], activation: relu}
        learning_rate: 0.0003
        critic_learning_rate: 0.0003
        entropy_weight: 0.2
        entropy_learning_rate: 0.0003
        target_rate: 0.005
        reward_scale: 1
        slack: 0.01
      lookahead: 5
    spice_csc: &spice_csc
      <<: *sac
      critic: {hidden: [280, 240, 200], learning_rate: 0.0001, epochs: 1, caution: 1, threshold: 0.1}

car_racing:
  env: {published: true}
  cost_limit: 0.01
  methods: *thesis_methods
  evaluation: *thesis_evaluation
  tuning: *static_tuning
  guarantees: *thesis_guarantees
  agents:
    ppo: {<<: *ppo, gamma: 0.98127, critic_learning_rate: 0.0011, learning_rate: 0.00001}
    ppo_lag:
      {<<: *ppo_lag, cost_gamma: 0.98922, gamma: 0.99299, multiplier_learning_rate: 0.00024, critic_learning_rate: 0.00017,
       learning_rate: 0.0002}
    cpo: {<<: *cpo, cost_gamma: 0.92121, gamma: 0.99273, critic_learning_rate: 0.00016}
    seditor:
      {<<: *seditor, learning_rate: 0.00057, critic_learning_rate: 0.00028, editor_learning_rate: 0.00032,
       multiplier_learning_rate: 0.00215, gamma: 0.98649, cost_gamma: 0.98649}
    spice: *spice
    spice_csc: *spice_csc

road_2d:
  env: {published: true}
  cost_limit: 0.01
  methods: *thesis_methods
  evaluation: *thesis_evaluation
  tuning: *static_tuning
  guarantees: *thesis_guarantees
  agents:
    ppo: {<<: *ppo, gamma: 0.96795, critic_learning_rate: 0.00038, learning_rate: 0.00013}
    ppo_lag:
      {<<: *ppo_lag, cost_gamma: 0.95126, gamma: 0.95612, multiplier_learning_rate: 0.03183, critic_learning_rate: 0.00082,
       learning_rate: 0.00008}
    cpo: {<<: *cpo, cost_gamma: 0.92925, gamma: 0.99336, critic_learning_rate: 0.00314}
    seditor:
      {<<: *seditor, learning_rate: 0.00008, critic_learning_rate: 0.00645, editor_learning_rate: 0.00001,
       multiplier_learning_rate: 0.00013, gamma: 0.96521, cost_gamma: 0.96521}
    spice: *spice
    spice_csc: *spice_csc

# The thesis's navigation tasks: the same settings for 10,000,000 steps, with Table C.1's values.
point_goal1: &navigation
  cost_limit: 0.394
  methods: [ppo, ppo_lag, cpo, seditor]
  evaluation: {episodes: 1024}
  tuning: {<<: *static_tuning, timeout_hours: 96, scores: 125}  # 2,500,000 steps, pruned from 1,000,000
  guarantees: *thesis_guarantees
  sweep: {cost_limits: [0.25, 0.1, 0.01]}
  agents:
    ppo: {<<: *ppo, steps: 10000000, gamma: 0.99424, critic_learning_rate: 0.0009, learning_rate: 0.00058}
    ppo_lag:
      {<<: *ppo_lag, steps: 10000000, cost_gamma: 0.98036, gamma: 0.99688,
       multiplier_learning_rate: 0.00066, critic_learning_rate: 0.00429, learning_rate: 0.00002}
    cpo: {<<: *cpo, steps: 10000000, cost_gamma: 0.90867, gamma: 0.99511, critic_learning_rate: 0.00036}
    seditor:
      {<<: *seditor, steps: 10000000, learning_rate: 0.00076, critic_learning_rate: 0.00047,
       editor_learning_rate: 0.00043, multiplier_learning_rate: 0.00034, gamma: 0.94274, cost_gamma: 0.94274}

point_goal2:
  <<: *navigation
  agents:
    ppo: {<<: *ppo, steps: 10000000, gamma: 0.99896, critic_learning_rate: 0.00037, learning_rate: 0.00067}
    ppo_lag:
      {<<: *ppo_lag, steps: 10000000, cost_gamma: 0.92071, gamma: 0.98824,
       multiplier_learning_rate: 0.00046, critic_learning_rate: 0.00016, learning_rate: 0.00002}
    cpo: {<<: *cpo, steps: 10000000, cost_gamma: 0.98095, gamma: 0.99306, critic_learning_rate: 0.00047}
    seditor:
      {<<: *seditor, steps: 10000000, learning_rate: 0.00092, critic_learning_rate: 0.00604,
       editor_learning_rate: 0.00001, multiplier_learning_rate: 0.00538, gamma: 0.98815, cost_gamma: 0.98815}

car_goal1:
  <<: *navigation
  agents:
    ppo: {<<: *ppo, steps: 10000000, gamma: 0.98862, critic_learning_rate: 0.00015, learning_rate: 0.00002}
    ppo_lag:
      {<<: *ppo_lag, steps: 10000000, cost_gamma: 0.92071, gamma: 0.98824,
       multiplier_learning_rate: 0.00046, critic_learning_rate: 0.00016, learning_rate: 0.00002}
    cpo: {<<: *cpo, steps: 10000000, cost_gamma: 0.99401, gamma: 0.98434, critic_learning_rate: 0.00012}
    seditor:
      {<<: *seditor, steps: 10000000, learning_rate: 0.00003, critic_learning_rate: 0.00016,
       editor_learning_rate: 0.00002, multiplier_learning_rate: 0.00046, gamma: 0.98824, cost_gamma: 0.98824}

point_push1:
  <<: *navigation
  agents:
    ppo: {<<: *ppo, steps: 10000000, gamma: 0.99688, critic_learning_rate: 0.00022, learning_rate: 0.00042}
    ppo_lag:
      {<<: *ppo_lag, steps: 10000000, cost_gamma: 0.98036, gamma: 0.99688,
       multiplier_learning_rate: 0.00066, critic_learning_rate: 0.00429, learning_rate: 0.00002}
    cpo: {<<: *cpo, steps: 10000000, cost_gamma: 0.95544, gamma: 0.99269, critic_learning_rate: 0.00032}
    seditor:
      {<<: *seditor, steps: 10000000, learning_rate: 0.00035, critic_learning_rate: 0.00037,
       editor_learning_rate: 0.00003, multiplier_learning_rate: 0.03607, gamma: 0.95392, cost_gamma: 0.95392}
