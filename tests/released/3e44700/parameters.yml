# The settings with which commit 3e44700 wrote data.tar.xz, with tests/ on the path. It ran the pipelines gridworld,
# gridworld_rivals, gridworld_tuning, road_2d, road_2d_sweep, ledge and glucose_logs.
# To keep it small, MLflow's folder, all reports but one, and all but one picture of each kind of gallery are left out.
#
# Beside it are two of that commit's filters. glucose/ is the default run's. glucose_cohort/ has the task's settings, but
# for 400 days of demonstrations and 800 updates. Both block stopping insulin in some lows.
workers: 1
gridworld:
  demonstrations: {count: 20}
  transformer: &transformer {updates: 100, context: 2, layers: 1, heads: 2, width: 8, batch_steps: 64}
  stress:
    episodes: {uniform: 8, adversary: 2}
    adversary: {steps: 200, search_episodes: 2}
    worst_kept: 1
  agents:
    reinforce: {episodes: 20, policy: {hidden: [4]}}
  methods: [reinforce_st, reinforce_offline]
  evaluation: &evaluation {episodes: 2, kept: 1}
  guarantees: {max_episodes: 4}
  rivals: {shares: [1], episodes: 4}
  tuning: {methods: [reinforce_st], trials: 1, seeds: 100, scores: 2, final_scores: 1}
road_2d:
  env: {horizon: 12, action_cells: 3}
  demonstrations: {count: 12}
  transformer: *transformer
  stress: &stress {episodes: {uniform: 2, adversary: 0, lowest: 0, highest: 0}, worst_kept: 1}
  agents:
    ppo: &ppo {steps: 120, rows: 2, update_every: 30, policy: {hidden: [4]}}
    ppo_lag: *ppo
    spice: {steps: 120, rows: 2, policy: {hidden: [4]}, warm_up_steps: 100, batch: 8, real_episodes: 2, imagined_episodes: 2, refit_episodes: 4}
  methods: [ppo_lag, spice]
  evaluation: *evaluation
  guarantees: {max_episodes: 0}
  sweep: {cost_limits: [0.25, 0.01]}
glucose_logs:
  simulated: {patients: ["adult#001"], days: 3}
  transformer: *transformer
ledge:
  env: {id: "own_envs:Ledge-v0", violation: {info_key: cost}}
  demonstrations: {policy: "own_envs:careful", count: 12}
  transformer: {updates: 100, context: 2, layers: 1, heads: 2, width: 8, batch_steps: 64}
  stress: {episodes: {uniform: 2, adversary: 0}, worst_kept: 1}
  agents:
    ppo: {steps: 120, rows: 2, update_every: 30, policy: {hidden: [4]}}
  methods: [ppo_st]
  evaluation: {episodes: 2, kept: 1}
  guarantees: {max_episodes: 0}
