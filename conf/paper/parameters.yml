# The dissertation's published settings. Values marked "ours" fill in what it leaves out: docs/method.md.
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
      entropy_weight: 0
      blocked_weight: 0
      anneal: false
      gradient_clip: null
      learning_rate: 0.001  # ours
      policy: {hidden: [128], activation: relu, clock: true, categories: numbers}

gridworld_observed:
  <<: *gridworld
  transformer: {<<: *transformer, loss: cross_entropy}

glucose:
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
      entropy_weight: 0
      blocked_weight: 0
      anneal: false
      gradient_clip: null
      learning_rate: 0.0003  # ours
      gamma: 0.99  # ours
      lam: 0.95  # ours
      policy: {hidden: [128, 128], activation: gelu, layer_norm: true, shared: true, traces: []}
