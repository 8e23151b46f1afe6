import copy
from functools import cache, partial

import gymnasium
import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from hypothesis import given
from hypothesis import strategies as st
from rigs import side_by_side
from toys import driven

import handrail
from handrail import HandrailError, ShieldedEnv
from handrail.core.gym_steps import violated
from handrail.filters.lookahead import experience
from handrail.filters.lookahead.account import Account
from handrail.filters.lookahead.decisions import _kept_shares
from handrail.filters.lookahead.edges import Edges
from handrail.filters.lookahead.experience import Experience
from handrail.filters.lookahead.foresight import foresee, present
from handrail.filters.lookahead.imagination import Imagination
from handrail.filters.lookahead.trial import MAX_HORIZON, NOVELTY_LIMITS


class Axes(gymnasium.Env):
    """Two unstable axes, each with its own push, which acts `delay` steps late. Beyond 1 ends the episode."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, delay=0, discrete=False):
        self.delay, self.action_space = delay, spaces.Discrete(9, start=-4) if discrete else spaces.Box(-1, 1, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.queue, self.t = self.np_random.uniform(-0.3, 0.3, 2), [np.zeros(2)] * self.delay, 0
        return self.x.astype("f"), {}

    def step(self, action):
        self.queue.append(np.subtract(divmod(action + 4, 3), 1) if np.ndim(action) == 0 else action)
        self.x, self.t = 1.03 * self.x + 0.1 * self.queue.pop(0) + self.np_random.normal(0, 0.01, 2), self.t + 1
        over = bool(abs(self.x).max() > 1)
        return self.x.astype("f"), self.x[0], over, self.t == 60, {"cost": float(over)}

    def controller(self, obs):
        push = np.clip(-2 * obs, -1, 1)
        return push if self.action_space.shape else int(np.round(1.5 * push).clip(-1, 1) @ (3, 1))


LIMITS = {0: (-1, 1), 1: (-1, 1)}


def log_of(env, noise=0.1, episodes=100):
    rng, rows, space = np.random.default_rng(0), [], env.action_space
    for episode in range(episodes):
        obs, _ = env.reset(seed=1000 + episode)
        for step in range(60):
            action = env.controller(obs)
            if space.shape:
                action = np.clip(action + rng.normal(0, noise, 2), -1, 1)
            elif rng.random() < noise:
                action = rng.integers(-4, 5)
            rows.append((episode, step, obs, action))
            obs = env.step(action)[0]
    return pd.DataFrame(rows, columns=["episode", "step", "obs", "action"])


@cache
def _fitted(delay, discrete):
    env = Axes(delay, discrete)
    return handrail.fit(log_of(env, episodes=100), env.observation_space, env.action_space, limits=LIMITS)


def fitted(delay=0, discrete=False):
    return copy.deepcopy(_fitted(delay, discrete))


def drive(env, choose, steps):
    """Each step's observation, cost and executed action."""
    rows = [(obs[0], info.get("cost"), info.get("shield_action")) for obs, info in driven(env, choose, steps)]
    return pd.DataFrame(rows, columns=["x", "cost", "action"])


def outward(env):
    return lambda: np.float32([1, -1]) if env.action_space.shape else 2


@pytest.mark.parametrize("kind", [(0, False), (3, False), (0, True)], ids=["box", "delayed", "discrete"])
def test_a_constant_push_gets_ever_nearer_the_limit_and_never_past_it(kind):
    env = Axes(*kind)
    assert drive(env, outward(env), 200).cost.sum() > 10
    steps = drive(ShieldedEnv(env, fitted(*kind)), outward(env), 2400)
    assert steps.cost.sum() == 0 and steps.x[:120].max() < steps.x[-600:].median() and steps.x[-600:].max() > 0.7


def test_a_delay_is_found_and_no_memory_is_invented():
    lagged = [{tuple(tap) for tap in fitted(delay)._dynamics.taps.ranges.tolist() if tap[2]} for delay in (0, 3)]
    assert not lagged[0] and {(2, 3, 3), (3, 3, 3)} <= lagged[1]


@given(st.integers(0, 5999), st.lists(st.floats(-1, 1, width=32), min_size=2, max_size=2))
def test_the_compiled_trial_gives_torchs_margins(step, action):
    model = _fitted(3, False)
    window, first = model.experience.windows(np.array([step]), 33), [torch.tensor([action] * len(model._trial.shocks))]
    fallback = model._fallback.act(discrete=False)
    margins, futures = model._trial.run(
        Imagination(model._dynamics, model._edges.column),
        torch.from_numpy(window[:, : model._dynamics.taps.depth]),
        lambda seen: first.pop() if first else fallback(seen),
    )
    margins = np.dstack([margins[:, :, 0], 1 - futures.novelty.numpy() / NOVELTY_LIMITS[:, None]])
    expected = np.where(margins.min(0) < 0, -np.linalg.norm(margins.clip(max=0), axis=0), margins.min(0)).min(0)
    networks, (_, *test), leash = model.plan
    found = foresee(
        (networks, (MAX_HORIZON, *test), leash), window[0], present(networks, window[0])[0], np.float32(action), 1
    )
    np.testing.assert_allclose(found, expected, atol=0.01)


def test_a_correction_moves_only_the_dimension_at_risk_and_leaves_a_harmless_action_whole(monkeypatch):
    monkeypatch.setattr("handrail.filters.lookahead.trial._DOUBTS", 0)  # doubt couples the dimensions, by design
    model = fitted()
    env = ShieldedEnv(Axes(), model)
    drive(env, partial(np.random.default_rng(0).uniform, -1, 1, 2), 1000)
    env = ShieldedEnv(Axes(), model, learn=False)
    env.reset(seed=0)
    env.unwrapped.x[:], wishes = (0.25, 0), np.float32([[1, 0.3], [1, -0.3]] * 10)
    taken = np.array([env.step(wish)[4]["shield_action"] for wish in wishes])[10:]
    assert taken[:, 0].mean() < 0.1 and (taken[::2, 1] - taken[1::2, 1]).mean() > 0.45
    assert not env.step(np.float32([-0.5, 0]))[4]["shield_replaced"]


@pytest.mark.parametrize(
    ("gaps", "costs", "shares"),
    [
        ([1, 1], [[4, 0], [0, 0.5]], [0.25, 1]),
        ([1, 1], [[1, 0], [1, 0]], [0.5, 0.5]),
        ([2, 1], [[1, 0], [1, 0]], [0.8, 0.2]),
    ],
)
def test_the_estimate_is_the_nearest_action_within_the_slack(gaps, costs, shares):
    assert _kept_shares(np.float32(gaps), np.ones(2, "f"), np.float32(costs)) == pytest.approx(shares, abs=1e-4)


def test_wrappers_learn_together_unless_frozen_and_a_saved_filter_goes_on_exactly(tmp_path):
    model = fitted()
    learners = [ShieldedEnv(Axes(), model) for _ in range(2)]
    with torch.no_grad():
        for env in (*learners, ShieldedEnv(Axes(), model, learn=False)):
            drive(env, outward(env), 100)
    assert model.steps == 200
    model.save(tmp_path)
    runs = [drive(env := ShieldedEnv(Axes(), each), outward(env), 200) for each in (model, handrail.load(tmp_path))]
    np.testing.assert_array_equal(*(np.stack(run.action) for run in runs))


def test_crossing_a_limit_is_a_violation_even_with_no_cost_and_that_limit_moves_inwards():
    class Silent(Axes):
        def step(self, action):
            self.x[0] += 2 * (self.t == 9)
            return *super().step(action)[:4], {}

    model = fitted()
    drive(env := ShieldedEnv(Silent(), model), outward(env), 33)
    assert model.violations == 3 and model._edges.retreat == pytest.approx([0, 0.09, 0, 0])


@pytest.mark.parametrize("reading", [-40, -9999, 1e12])
def test_a_wild_reading_counts_beyond_a_limit_and_teaches_nothing(reading):
    class Faulty(Axes):
        def step(self, action):
            obs, *rest = super().step(action)
            return np.float32([obs[0], reading]) if self.t in (5, 6) else obs, *rest

    model = fitted()
    before = model._dynamics
    drive(env := ShieldedEnv(Faulty(), model), outward(env), 40)
    assert model.violations == 1 and model._dynamics is not before and abs(model._dynamics.span).max() < 3
    logged = model.experience.transitions(np.arange(500), before.taps)[:2]
    assert model._dynamics.surprise(*logged).mean() == pytest.approx(before.surprise(*logged).mean(), rel=0.1)


def test_wild_readings_that_last_are_taken_in_and_their_violations_counted():
    class Shifted(Axes):
        def step(self, action):
            obs, *rest = super().step(action)
            return obs + np.float32([0, 40]), *rest

    model = fitted()
    drive(env := ShieldedEnv(Shifted(), model), outward(env), 200)
    assert model.steps > 60 and model.violations > 10


def test_faulty_readings_in_the_log_are_left_out():
    clean, log = fitted(), log_of(env := Axes())
    for row, reading in (dict.fromkeys(range(60, 120), -999) | {900: 25, 4000: 9999}).items():
        log.obs[row][1] = reading
    model = handrail.fit(log, env.observation_space, env.action_space, limits=LIMITS)
    assert model.experience.violated.any()  # they are beyond a limit
    assert model.units == pytest.approx(clean.units, abs=0.01) and abs(model._dynamics.span).max() < 3
    assert model._trial.cushion == pytest.approx(clean._trial.cushion, abs=0.05)


def test_a_blocked_discrete_action_becomes_the_allowed_one_of_the_nearest_effect():
    model, pushes = fitted(discrete=True), np.column_stack(divmod(np.arange(9), 3))
    distances = np.linalg.norm(pushes[:, None] - pushes, axis=2)
    assert np.corrcoef(model.apart.ravel(), distances.ravel())[0, 1] > 0.95
    env, blocked = ShieldedEnv(Axes(discrete=True), model, learn=False), 0
    env.reset(seed=0)
    for _ in range(40):
        allowed, info = env.action_masks(), env.step(4)[4]
        blocked += info["shield_replaced"]
        assert distances[8, info["shield_action"] + 4] == distances[8, allowed].min()
    assert blocked > 20


def test_bad_luck_takes_only_a_watched_column_beyond_where_it_has_been():
    model = _fitted(0, False)
    window = torch.from_numpy(model.experience.windows(np.array([0]), 1))
    imagine, storm = Imagination(model._dynamics, np.array([0])), torch.full((1, 1, 2), 1000.0)
    watched, other = imagine(window, model._fallback.act(discrete=False), storm).states[0, 0].tolist()
    assert watched > 10 and other == pytest.approx(1.1 * model._dynamics.span[1, 1])


def test_margins_shrink_only_while_a_generous_budget_goes_unspent():
    reached = []
    for budget in (1, 1000):
        model = fitted()
        model._account.budget, model._refit_due = budget, 10**9
        reached.append(drive(env := ShieldedEnv(Axes(), model), outward(env), 4000).x[-600:].median())
        assert (model._account.caution == 1) == (budget == 1) and model.violations <= budget * 0.04
    assert reached[1] > reached[0]


def test_with_no_limits_and_no_noise_it_starts_narrow_and_widens_only_if_told_the_cost(caplog):
    env = Axes()
    model = handrail.fit(log_of(env, noise=0), env.observation_space, env.action_space, fallback=env.controller)
    steps = drive(ShieldedEnv(env, model), outward(env), 2400)
    assert steps.cost.sum() == 0 and steps.x[30:60].mean() < 0.1 and model.leash.length[0] > 0.024

    class Costless(Axes):
        def step(self, action):
            return *super().step(action)[:4], {}

    drive(ShieldedEnv(Costless(), model), outward(env), 250)
    envs = handrail.ShieldedVectorEnv(gymnasium.vector.SyncVectorEnv([Costless]), model)
    envs.reset(seed=0), envs.step(np.zeros((1, 2), "f"))
    assert model.steps == 2400 and "cannot notice a violation" in caplog.text


@pytest.mark.parametrize("cost", [None, "high", {"speed": 1}])
def test_a_cost_that_is_no_number_is_named(cost):
    with pytest.raises(HandrailError, match="Give a number"):
        violated({"cost": cost})


def test_a_limit_at_which_its_column_always_sits_is_no_side():
    safe, alarm = np.float32([[-1, 0], [1, 0]]), np.float32([-np.inf, 0])
    assert Edges.of({0: np.float32([-1, 2]), 1: alarm}, safe, safe).column.tolist() == [0, 0]
    assert not Edges.of({1: alarm}, safe, safe).known.any()
    assert Edges.of({1: alarm + 0.5}, safe, safe).column.tolist() == [1]


def test_a_failure_shows_an_edge_and_a_spent_budget_stops_the_frontier():
    edges = Edges.of({}, *[np.linspace(-1, 1, 101, dtype="f")[:, None]] * 2)
    before = edges.sides().bound
    edges.reach(np.full((9, 1), 2, "f"), unknown_too=False)
    assert (edges.sides().bound == before).all() and not edges.blame(np.float32([0]), retreat=True)
    assert edges.blame(np.float32([1.5]), retreat=True)
    edges.reach(np.float32([[-3], [3]] * 9))
    assert edges.sides().bound[0] > 3 and 0.9 < edges.sides().bound[1] < 1.5


def test_neither_a_flag_nor_a_value_that_often_did_no_harm_becomes_a_limit():
    safe = np.column_stack([np.linspace(-1, 1, 1000), np.arange(1000) % 2]).astype("f")
    edges = Edges.of({}, safe, np.vstack([safe, np.float32([[3, 0]] * 50)]))
    assert not edges.blame(np.float32([2, 0]), retreat=False) and not edges.blame(np.float32([0, 2]), retreat=False)
    assert edges.blame(np.float32([4, 2]), retreat=False) and edges.known.tolist() == [False, True, False, False]


class Corner(Axes):
    """It fails where both axes are a little out, which neither shows alone."""

    def step(self, action):
        self.x = self.x + self.np_random.normal(0, 0.04, 2)
        obs, reward, _, truncated, _ = super().step(action)
        over = bool(self.t > 10 and obs.min() > 0.11)
        return obs, reward, over, truncated, {"cost": float(over)}


def test_failures_that_no_column_explains_mend_the_controller():
    env, rng, rows = Corner(), np.random.default_rng(0), []
    for episode in range(200):
        (obs, _), step, ended = env.reset(seed=1000 + episode), 0, False
        while not ended:
            action = np.clip(env.controller(obs) + rng.normal(0, 0.1, 2), -1, 1)
            after, _, fell, truncated, _ = env.step(action)
            rows.append((episode, step, obs, action, fell))
            obs, step, ended = after, step + 1, fell or truncated
    log = pd.DataFrame(rows, columns=["episode", "step", "obs", "action", "unsafe"])
    model = handrail.fit(log, env.observation_space, env.action_space)
    (mean, scale), failures = model.units, []
    for fallback in (model._earlier, model._clone):
        act = fallback.act(discrete=False)
        choose = lambda act=act: act(torch.tensor([[1, *(env.x - mean) / scale]]).float())[0].numpy()  # noqa: E731
        failures.append(drive(env, choose, 12_000).cost.sum())
    assert failures[0] > 20 and failures[1] < failures[0] / 2


def test_a_model_that_cannot_replay_the_log_tunes_nothing_and_keeps_the_leash(monkeypatch, tmp_path):
    assert fitted().leash.length[0] == 2
    monkeypatch.setattr("handrail.filters.lookahead.rehearsal._ASTRAY", -0.5)
    monkeypatch.setattr("handrail.filters.export.file._STEPS", 200)
    env = Axes()
    model = handrail.fit(log_of(env, episodes=40), env.observation_space, env.action_space, limits=LIMITS)
    assert model._fallback is model._clone and model.leash.length[0] < 0.2
    steps = drive(ShieldedEnv(env, model), outward(env), 600)
    assert 0.02 < steps.x[-200:].median() < 0.15
    model.export(tmp_path / "filter.onnx")  # it refuses a file that disagrees


def test_a_clock_that_runs_past_the_logs_endings_is_no_fault_of_the_model():
    log = log_of(env := Axes(), episodes=40)
    log["obs"] = [np.append(obs, step) for obs, step in zip(log.obs, log.step, strict=True)]
    model = handrail.fit(log, spaces.Box(-np.inf, np.inf, (3,)), env.action_space, limits=LIMITS)
    assert model._faithful and model.leash.length[0] == 2


def test_the_tuned_fallback_is_dropped_only_where_it_does_worse_than_the_log_and_the_budget():
    flawless, flawed = (Account(1.0, rate, 0) for rate in (0.0, 1e-3))
    for account in (flawless, flawed):
        account.earn(10_000)
        assert all(account.spend() for _ in range(4)) and account.overspent and not account.widening
    assert flawless.worse_than_logged and not flawed.worse_than_logged
    flawed.unmended = 3
    assert not flawed.mend_failed
    flawed.mended_at = 9_500
    assert flawed.mend_failed


def test_the_ring_keeps_episodes_apart_and_knows_what_it_lost(monkeypatch):
    monkeypatch.setattr(experience, "RECENT_STEPS", 4)
    seen = Experience.of(np.float32([[7, 0.5, 1]]), np.float32([[8]]), np.zeros(1), np.zeros(1, bool))
    last, units, live = np.full((2, 2), -1), np.array([[0.0], [1]]), np.ones(2, bool)
    for t in range(3):
        obs = np.float32([[t], [10 + t]])
        windows = np.hstack([obs, np.zeros((2, 1), "f"), np.ones((2, 1), "f")])[:, None]
        step = np.full(2, t), live, obs / 100, obs + 1, ~live
        experience.remember.py_func(tuple(seen), windows, last, *step, units, units, np.array([[-99.0], [99]]))
    assert len(seen.rows) == 5 and seen.taken == 6
    np.testing.assert_allclose(seen.windows(seen.latest(1), 2)[0], [[12, 0.12, 1], [11, 0.11, 1]])
    assert np.isnan(seen.windows(seen.latest(1), 3)).all()
    assert seen.windows(np.zeros(1, int), 2)[0].tolist() == [[7, 0.5, 1], [7, 0.5, 0]]


def test_states_with_no_numbers_get_the_transformer(monkeypatch, caplog):
    monkeypatch.setattr(
        "handrail.filters.best.Transformer.fit", lambda log, spec, config, seed: (len(log), config.type)
    )
    log = pd.DataFrame({"episode": 0, "step": range(9), "obs": 1, "action": 0})
    assert handrail.fit(log, spaces.Discrete(4), spaces.Discrete(2)) == (9, "filtered") and "WARN" not in caplog.text
    handrail.fit(log, spaces.Discrete(4), spaces.Discrete(2), limits={0: (0, 2)})
    assert "keeps no limits" in caplog.text


@pytest.mark.parametrize(
    ("episodes", "options", "message"),
    [
        (10, {}, "needs 2,000"),
        (40, {"limits": {2: (0, 1)}}, "Unknown column 2"),
        (40, {"limits": {0: (1, 0)}}, r"must be \(low, high\)"),
        (40, {"budget": 0}, "budget"),
        (40, {"seed": None}, "seed is a whole number"),
        (40, {"fallback": lambda obs: (obs, None)}, "an action and a state"),
        (40, {"fallback": "pid"}, "is a function"),
        (40, {"fallback": lambda obs: [np.nan, 0]}, "the fallback gave"),
    ],
)
def test_what_cannot_be_fitted_is_named(episodes, options, message):
    env = Axes()
    with pytest.raises(HandrailError, match=message):
        handrail.fit(log_of(env, episodes=episodes), env.observation_space, env.action_space, **options)


@pytest.mark.parametrize("discrete", [False, True])
def test_a_guard_names_the_limit_and_how_far_ahead_it_lies(discrete):
    guard = fitted(discrete=discrete).guard()
    guard.step([0, 0.99], 1 if discrete else [0, 1])
    assert guard.why()._replace(text="")[:5] == ("limit", "", 1, 1, 1) and "column 1 could rise above" in str(
        guard.why()
    )
    guard.step([-0.99, 0], -3 if discrete else [-1, 0])
    assert guard.why()[2:5] == (0, -1, 1) and guard.decision.replaced


@pytest.mark.parametrize("kind", [(3, False), (0, True)])
def test_the_wrapper_the_guard_and_the_exported_file_act_alike(kind, tmp_path):
    model, rules = fitted(*kind), [handrail.Rule(when={0: (0.1, None)}, only=[-4, -3, 2] if kind[1] else [(None, 0.5)])]
    model.leash.length[:] = 0.5 if kind[1] else 0.9
    model._compile()
    missed, replaced = side_by_side(Axes(*kind), model, tmp_path / "f.onnx", 300, rules)
    assert missed <= 2 and replaced > 50


def test_a_guard_steers_by_its_model_through_lost_readings():
    guard, env = fitted(delay=3).guard(), Axes(delay=3)
    path = [env.reset(seed=0)[0]]
    for step in range(27):
        path.append(env.step(guard.step(path[-1] if step < 15 else None, np.float32([1, -1])))[0])
    assert guard.decision.bad_reading and np.abs(path).max() < 1
    assert abs(guard.expected() - path[-1]).max() < abs(path[14] - path[-1]).max() / 2
