"""The look-ahead behind an encoder, on a puck that is seen in pictures or by a row of sensors."""

import pickle
from copy import deepcopy
from functools import cache

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

import handrail
from handrail.core.actions import Actions
from handrail.core.protocols import Moment
from handrail.core.spaces import flatten
from handrail.core.state import restored, state_of
from handrail.filters.encoded.choices import Choices
from handrail.filters.encoded.peaks import peaks_of
from handrail.filters.encoded.stems import stems_for
from handrail.learning.snapshot import Snapshot

PLACES = np.linspace(-1.2, 1.2, 144)


class Puck(gymnasium.Env):
    """It slides on a table from -1 to 1. One picture shows where it is, and not how fast it moves."""

    observation_space, action_space = spaces.Box(0, 255, (1, 36, 36), np.uint8), spaces.Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.speed, self.t = self.np_random.uniform(-0.7, 0.7), 0.0, 0
        return self.seen(), {}

    def step(self, action):
        self.speed += 0.03 * self.push(action)
        self.x, self.t = self.x + self.speed, self.t + 1
        return self.seen(), 1.0, abs(self.x) > 1, self.t == 30, {"cost": float(abs(self.x) > 1)}

    def push(self, action):
        return float(action[0])

    def seen(self):
        return np.tile(255 * np.exp(-((5 * (PLACES[::4] - self.x)) ** 2)), (1, 36, 1)).astype(np.uint8)

    def noisy_action(self, rng):
        return np.clip([-self.x - 8 * self.speed + rng.normal(0, 0.1)], -1, 1)


class Sensed(Puck):
    observation_space = spaces.Dict(row=spaces.Box(0, 1, (144,)), state=spaces.Box(-9, 9, (2,)))
    action_space = spaces.Discrete(3, start=-1)

    def push(self, action):
        return float(action)

    def seen(self):
        return {"row": np.exp(-((5 * (PLACES - self.x)) ** 2)).astype("f"), "state": np.float32([self.x, self.speed])}

    def noisy_action(self, rng):
        return rng.integers(-1, 2) if rng.random() < 0.1 else brake(self.seen())


class Ranged(Puck):
    """A speed, a column that means nothing, and the distances to the table's ends along a fan of rays each."""

    observation_space = spaces.Box(-9, 9, (130,))

    def seen(self):
        rays = np.outer([1 - self.x, 1 + self.x], 1 / np.cos(np.linspace(-0.5, 0.5, 64))).ravel()
        return np.float32([self.speed, self.np_random.normal(), *rays])


def brake(obs):
    return round(np.clip(obs["state"] @ [-3, -24], -1, 1))


@cache
def log_of(kind):
    env, rng, rows = kind(), np.random.default_rng(0), []
    for episode in range(80):
        obs, ended = env.reset(seed=episode)[0], False
        while not ended:
            step, action = env.t, env.noisy_action(rng)
            after, _, fell, late, _ = env.step(action)
            rows.append((episode, step, obs, action, fell))
            obs, ended = after, fell or late
    return dict(zip(("episode", "step", "obs", "action", "unsafe"), zip(*rows, strict=True), strict=True))


@cache
def fitted(kind):
    told = {"limits": {"state[0]": (-1, 1)}, "fallback": brake} if kind is Sensed else {}
    return handrail.fit(log_of(kind), kind.observation_space, kind.action_space, **told)


def pushed(env, episodes=4):
    """Each step's observation, action and cost, under a driver that always pushes right."""
    steps = []
    for episode in range(episodes):
        obs, ended = env.reset(seed=1000 + episode)[0], False
        while not ended:
            after, _, fell, late, info = env.step(np.ones(env.action_space.shape, env.action_space.dtype))
            steps.append((obs, info.get("shield_action"), info["cost"]))
            obs, ended = after, fell or late
    return steps


def actions_under(kind, model):
    return np.ravel([action for _, action, _ in pushed(handrail.ShieldedEnv(kind(), model, learn=False), 2)])


@pytest.mark.parametrize("kind", [Puck, Sensed, Ranged])
def test_it_keeps_a_reckless_driver_on_the_table_as_it_learns(kind):
    model = deepcopy(fitted(kind))
    assert sum(cost for *_, cost in pushed(kind())) == 4
    assert sum(cost for *_, cost in pushed(handrail.ShieldedEnv(kind(), model))) == 0 and model.steps == 120


def test_it_reads_earlier_pictures_only_for_speed_and_passes_small_parts_with_their_limits():
    assert fitted(Puck).encoder.history > fitted(Sensed).encoder.history
    assert fitted(Sensed).encoder.passed.tolist() == [144, 145] and fitted(Sensed).inner.spec.limits == {0: (-1, 1)}
    guard = fitted(Sensed).guard()
    guard.step({"row": np.exp(-((5 * (PLACES - 0.7)) ** 2)), "state": [0.7, 0.1]}, 1)
    assert guard.why().column in (144, None) and guard.decision.replaced


@pytest.mark.parametrize("kind", [Puck, Sensed, Ranged])
def test_it_acts_alike_when_loaded_sent_in_a_loop_or_exported(kind, tmp_path, monkeypatch):
    (model := fitted(kind)).save(tmp_path)
    actions, guard = actions_under(kind, model), model.guard()
    for twin in (handrail.load(tmp_path), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(actions_under(kind, twin), actions)
    steps = pushed(handrail.ShieldedEnv(kind(), model, learn=False), 1)
    np.testing.assert_allclose(np.ravel([guard.step(obs, 1) for obs, *_ in steps]), actions[:30], atol=1e-6)
    assert np.isfinite(guard.step(None, 1)) and guard.decision.bad_reading and not guard.decision.error
    pytest.importorskip("onnxruntime")
    monkeypatch.setattr("handrail.filters.export.file._STEPS", 300)
    assert model.export(tmp_path / "filter.onnx") >= 0.99


def test_avoided_scans_become_their_nearest_readings_beside_the_columns_that_move_them():
    peaks, furthest = fitted(Ranged).encoder, 1 - np.array(log_of(Ranged)["obs"])[:, 2:66].min()
    assert peaks.passed.tolist() == [0] and not peaks.lags
    (env := Ranged()).reset(seed=0)
    env.x = furthest
    found = peaks.embed(env.seen()[None]).reshape(-1, 3)
    ((nearness, cosine, sine),) = found[[scan.columns[0] == 2 and scan.gain[0] < 0 for scan in peaks.scans]]
    assert nearness == pytest.approx(1, abs=1e-3)
    assert np.arctan2(sine, cosine) == pytest.approx(np.pi * 63 / 64, abs=1e-3)  # the middle of the fan


@pytest.mark.parametrize(
    "case", ["avoided", "a faulty ray", "reached", "only moving", "failures elsewhere", "unheeded", "more to steer"]
)
def test_only_a_scan_that_is_avoided_and_explains_the_log_stands_in_for_the_encoder(case):
    rng, wave = np.random.default_rng(0), np.sin(np.linspace(0, np.pi, 50))
    height = np.outer(np.ones(100) if case == "reached" else rng.uniform(0.5, 1, 100), wave).ravel()
    height, place = 1 + 0.02 * height if case == "only moving" else height, rng.uniform(-1, 1, 100).repeat(50)
    obs = height[:, None] * np.exp(-((np.linspace(-1, 1, 140) - place[:, None]) ** 2) * 4)
    obs[777, 70] += 60 * (case == "a faulty ray")
    tilt, unsafe = rng.normal(size=5000), (np.arange(5000) % 1000 == 999) & (case == "failures elsewhere")
    action = rng.normal(0, 0.05, 5000) - height * (case != "unheeded") - 0.2 * tilt * (case == "more to steer")
    rows = {"episode": np.arange(5000) // 50, "step": np.arange(5000) % 50, "action": action, "unsafe": unsafe}
    log = handrail.read_demonstrations(rows | {"obs": np.column_stack([tilt, obs])})
    peaks = peaks_of(log.whole, log.whole.action, log.kept, [])
    assert (peaks is not None) == (case in ("avoided", "a faulty ray"))
    assert peaks is None or peaks.scans[0].gain == pytest.approx(1, abs=0.02)


def test_a_batch_acts_as_its_rows_alone_and_learning_changes_no_encoding():
    envs = handrail.ShieldedVectorEnv(gymnasium.vector.SyncVectorEnv([Puck] * 2), deepcopy(fitted(Puck)))
    envs.reset(seed=1000)
    actions = np.array([envs.step(np.ones((2, 1), "f"))[-1]["shield_action"][:, 0] for _ in range(15)])
    np.testing.assert_allclose(actions.T, actions_under(Puck, fitted(Puck)).reshape(2, 30)[:, :15], atol=1e-4)


def test_a_guard_resumes_with_its_earlier_pictures():
    model = fitted(Puck)
    guard, moment = model.start(1), Moment.idle(model.observations, model.actions, 1)
    moment.begin(slice(1), np.zeros(1, np.uint64))
    for obs in log_of(Puck)["obs"][:5]:
        twin = restored(model.start(1), Snapshot.of(state_of(guard)).state())
        moment.obs[0] = flatten(Puck.observation_space, obs)
        guard(moment), twin(moment), moment.advance(np.zeros(1, int), np.zeros((1, 1)))
    np.testing.assert_array_equal(twin.columns, guard.columns)


def test_only_columns_that_read_like_their_neighbours_share_a_curve():
    rng = np.random.default_rng(0)
    sample = np.hstack([rng.normal(size=(500, 20)), np.sin(rng.uniform(0, 99, (500, 1)) + np.arange(32) / 4)])
    assert [stem.columns.tolist() for stem in stems_for(sample, [], rng)] == [[*range(20, 52)], [*range(20)]]


def test_images_whose_channels_lie_the_other_way_are_refused():
    log = log_of(Puck) | {"obs": np.repeat(log_of(Puck)["obs"], 3, 1)}
    with pytest.raises(handrail.HandrailError, match=r"shape \(3, 36, 36\).*Transpose"):
        handrail.fit(log, spaces.Box(0, 255, (36, 36, 3), np.uint8), Puck.action_space)


def test_a_convolutional_policy_starts_warm_from_channels_last():
    sb3 = pytest.importorskip("stable_baselines3")
    space, log = spaces.Box(0, 255, (36, 36, 1), np.uint8), log_of(Puck)
    pictures = np.moveaxis(log["obs"], 1, 3)
    wanted = pictures[:, 0, :, 0] @ PLACES[::4] / pictures[:, 0, :, 0].sum(1)
    env = gymnasium.wrappers.TransformObservation(Puck(), lambda obs: np.moveaxis(obs, 0, 2), space)
    agent = sb3.PPO("CnnPolicy", env, seed=0, device="cpu")
    handrail.warm_start(agent, log | {"obs": pictures, "action": wanted}, updates=40)
    assert np.corrcoef(agent.predict(pictures[::10], deterministic=True)[0][:, 0], wanted[::10])[0, 1] > 0.9


@pytest.mark.parametrize(
    ("space", "action"),
    [
        (spaces.Discrete(3, start=-1), [1]),
        (spaces.MultiDiscrete([2, 4], start=[0, 5]), [1, 7]),
        (spaces.MultiDiscrete([50, 50]), [3, 49]),
        (spaces.Box(2, 6, (2,)), [2.5, 6]),
    ],
)
def test_an_action_is_read_back_from_its_columns(space, action):
    choices = Choices(Actions.of(space, cells=1))
    assert choices.action(choices.targets(np.array([action], float))[0]).tolist() == action
