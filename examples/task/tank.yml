tank:
  env: {type: "tank:TankTask", rain: 0.04}
  demonstrations: {count: 200, slack: 0.15}
  agents:
    ppo: {steps: 40000}
  methods: [ppo_st, ppo]
