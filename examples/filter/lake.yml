lake:
  env:
    id: FrozenLake-v1
    kwargs: {is_slippery: false}
    violation: {function: "once_bitten:fell"}
  demonstrations: {policy: "once_bitten:along_the_shore", count: 20}
  filters:
    wary: {type: "once_bitten:OnceBitten", bites: 1}
  agents:
    ppo: {steps: 10000}
  methods: [ppo_wary, ppo]
