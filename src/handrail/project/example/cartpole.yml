# A task of your own is one file like this. Run it with: handrail --pipelines cartpole
cartpole:  # the task's name, which is also the file's
  env:
    id: CartPole-v1  # any installed Gymnasium id; my_module:MyEnv-v0 imports my_module first
    # kwargs: {}     # for gymnasium.make
    horizon: 200     # the most steps in an episode; by default the environment's own limit
    violation:       # a step is a violation if any rule that is set says so
      bounds:        # observation column: [low, high]; these are also the filter's limits
        0: [-2.4, 2.4]        # the cart's position
        2: [-0.2094, 0.2094]  # the pole's angle
      # info_key: cost               # true or above zero in the step's info
      # reward_below: -10
      # function: my_module:crashed  # crashed(obs, reward, terminated, info) -> bool
  demonstrations:
    policy: balancer:act  # act(obs, rng) -> action, in balancer.py beside conf/
    count: 100            # safe episodes to collect
    # file: logs.csv      # or a log, in place of the policy
  agents:
    ppo: {steps: 50000}
  guarantees:
    return_range: [1, 200]  # the least and most that an episode can earn, for sound confidence intervals
  # _warm: starts from a clone of the demonstrations. _filtered: trains under the filter that handrail.fit gives.
  # methods: [ppo_warm_filtered, ppo_filtered, ppo_warm, ppo]  # the default; ppo_st is under the Safety Transformer
