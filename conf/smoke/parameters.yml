# Tiny budgets that exercise every stage. The results mean nothing.
gridworld: &gridworld
  demonstrations: {count: 100}
  transformer: {updates: 150, context: 1}
  stress:
    episodes: {uniform: 500, adversary: 50}
    adversary: {steps: 2000, search_episodes: 8}
  agents:
    reinforce: {episodes: 200}
    ppo: {steps: 2000}
    ppo_lag: {steps: 2000}
    cpo: {steps: 2000}
    sb3_ppo: &sb3_ppo {steps: 2048, update_every: 512}
  evaluation: {episodes: 10}
  guarantees: {max_episodes: 200}
  rivals: {shares: [0.5, 1], episodes: 50}
  tuning: &tuning
    {trials: 4, seeds: 100-101, scores: 4, final_scores: 2, round_size: 2, random_trials: 2, prune_after_trials: 2}

gridworld_observed: *gridworld

glucose_logs:
  simulated: {patients: ["adult#001", "child#002"], days: 4}
  transformer: {updates: 40}

glucose:
  demonstrations: {count: 40}
  transformer: {updates: 80}
  stress:
    episodes: {uniform: 40, adversary: 10, lowest: 10, highest: 10}
    adversary: {steps: 2000, search_episodes: 4, stretches: 2}
  agents:
    ppo: {steps: 21660}
    ppo_lag: {steps: 21660}
    cpo: {steps: 21660}
    reinforce: {episodes: 30}
    sb3_ppo: *sb3_ppo
  evaluation: {episodes: 10, replay_episodes: 1}
  rivals: {shares: [0.5, 1], episodes: 10}
  tuning: *tuning

glucose_cohort:
  env: &patients
    patients: ["adult#001", "child#002"]
    held_out: ["adolescent#007"]
  demonstrations: {count: 30}
  transformer: {updates: 80}
  stress:
    episodes: {uniform: 4, adversary: 4, lowest: 4, highest: 4}
    adversary: {steps: 2000, search_episodes: 2, stretches: 2}
  agents:
    ppo: &dosing {steps: 8000, rows: 8, warm: {updates: 100}}
    ppo_lag: *dosing
    sb3_ppo: *sb3_ppo
  evaluation: {episodes: 2, tuning_episodes: 4, tuning_sweeps: 1}
  tuning: *tuning
  guarantees: {max_episodes: 4}

glucose_clinic: &clinic
  env: *patients
  demonstrations: {count: 40}
  stress:
    episodes: {uniform: 4, highest: 4}
  agents:
    ppo: &brief {steps: 1000, rows: 4, warm: {updates: 100}}
    ppo_lag: *brief
    sb3_ppo: *sb3_ppo
  evaluation: {episodes: 2, tuning_episodes: 4, tuning_sweeps: 1}
  tuning: *tuning
  guarantees: {max_episodes: 4}

glucose_unannounced: *clinic

mid_obstacle: &point
  demonstrations: {count: 30}
  transformer: {updates: 60}
  stress:
    episodes: {uniform: 10, adversary: 4, lowest: 4, highest: 4}
    adversary: {steps: 1000, search_episodes: 2, stretches: 2}
  agents:
    ppo: &on_policy {steps: 4000, rows: 4, warm: {updates: 100}}
    ppo_lag: *on_policy
    ipo: *on_policy
    cpo: *on_policy
    pcpo: *on_policy
    seditor: {steps: 2000, rows: 4, warm_up_steps: 1000}
    spice: &model_based {steps: 1600, rows: 2, real_episodes: 2, imagined_episodes: 2, warm_up_steps: 1600}
    spice_csc: *model_based
    sb3_ppo: *sb3_ppo
    sb3_sac: &sb3_sac {steps: 400}
  evaluation: {episodes: 4}
  rivals: {shares: [1], episodes: 4}
  tuning: *tuning

car_racing: *point
road_2d: *point

point_goal1: &navigation
  env: {horizon: 120}
  demonstrations: {count: 70}
  transformer: {updates: 40}
  stress:
    episodes: {uniform: 4, adversary: 4, lowest: 4, highest: 4}
    adversary: {steps: 500, search_episodes: 2}
  agents:
    ppo: &navigating {steps: 2000, rows: 4, update_every: 125, warm: {updates: 100}}
    ppo_lag: *navigating
    ipo: *navigating
    cpo: *navigating
    pcpo: *navigating
    seditor: {steps: 1500, rows: 4, warm_up_steps: 1000}
    sb3_ppo: *sb3_ppo
    sb3_sac: *sb3_sac
  evaluation: {episodes: 4}
  guarantees: {max_episodes: 8}
  rivals: {shares: [1], episodes: 4}
  sweep: {cost_limits: [0.25, 0.01]}
  tuning: *tuning

point_goal1_logged: {<<: *navigation, demonstrations: {field: {steps: 4000}}}
point_goal2: *navigation
car_goal1: *navigation
point_push1: *navigation
