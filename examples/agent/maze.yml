maze:
  env: {type: gridworld}
  agents:
    q: {type: "q_learning:QLearning", gamma: 0.95}
    blind: {type: controller, function: "q_learning:south_east"}
  methods: [q_st, q, blind_st, blind]
