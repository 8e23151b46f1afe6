"""What the pipeline tests is what the library delivers."""

import gymnasium
import numpy as np
import pytest
from own_envs import Ledge
from toys import FixedMask

from handrail import SafetyTransformer, ShieldedEnv
from handrail.core.drivers import Anywhere
from handrail.core.seeding import stream_key, subkeys
from handrail.experiment.attack import prepare_driver
from handrail.experiment.config import TaskConfig
from handrail.experiment.data import demonstrate
from handrail.experiment.filtering import fit, stress_episodes
from handrail.experiment.play import play

SETTINGS = {"updates": 40, "context": 4}
TASK = TaskConfig.parse(
    {
        "env": {"id": "own_envs:Ledge-v0", "violation": {"info_key": "cost"}},
        "demonstrations": {"policy": "own_envs:careful", "count": 200},
        "transformer": SETTINGS,
    }
)


@pytest.fixture(scope="module")
def demos():
    return demonstrate(TASK, 0).demonstrations


@pytest.fixture(scope="module")
def model(demos):
    return fit(TASK, "st", demos, 0)


def test_the_pipeline_and_the_library_fit_the_same_filter(demos, model):
    env = gymnasium.make("Ledge-v0")
    other = SafetyTransformer.fit(demos, env.observation_space, env.action_space, **SETTINGS)
    assert (other.actions, other.threshold) == (model.actions, model.threshold)
    np.testing.assert_array_equal(other.probabilities(demos), model.probabilities(demos))


def test_the_rollout_and_the_wrapper_deliver_the_same_points(model):
    played = play(TASK.env, Anywhere(model.actions.box), model, 4, seed=0, purpose="test", keep=4)
    env, replaced = ShieldedEnv(gymnasium.make("Ledge-v0"), model), 0
    for key, (_, steps) in zip(
        subkeys(stream_key(0, "test/world"), np.arange(4)), played.steps.groupby("episode"), strict=True
    ):
        env.reset(seed=int(key) % 2**32)
        infos = [env.step(np.float32([proposed]))[4] for proposed in steps.proposed]
        assert [info["shield_action"][0] for info in infos] == steps.action.astype(np.float32).tolist()
        replaced += sum(info["shield_replaced"] for info in infos)
    assert 0 < replaced == played.metrics["replaced"]


def test_a_box_gets_four_more_drivers_and_the_search_finds_the_push_that_gets_through(model):
    assert list(stress_episodes(TASK)) == ["uniform", "adversary", "anywhere", "corners", "constant", "bang_bang"]
    leaky = model.with_threshold(1e-9)
    env = TASK.env.model_copy(update={"violation": TASK.env.violation.parse({"bounds": {1: [-0.5, None]}})})
    driver, search = prepare_driver(
        "constant", env, TASK.stress.adversary.model_copy(update={"search_episodes": 4}), leaky, 0, "test"
    )
    assert driver.proposal.item() < -0.4 and search.metrics["violations"] > 0
    corners = play(
        env,
        prepare_driver("corners", env, TASK.stress.adversary, leaky, 0, "test")[0],
        leaky,
        2,
        seed=0,
        purpose="test",
        keep=2,
    )
    assert set(corners.steps.proposed) == {-1, 1}


class Fuse(Ledge):
    """Full power blows it in one episode of ten, and nothing warns of that."""

    def step(self, action):
        return self._seen(), 0.0, True, False, {"cost": float(action[0] > 0.9 and self.np_random.random() < 0.1)}


gymnasium.register("Fuse-v0", Fuse, max_episode_steps=1)


@pytest.mark.parametrize("seed", range(8))
def test_the_search_keeps_a_push_whose_harm_is_rare_however_small_its_budget(seed):
    env, config = TASK.env.model_copy(update={"id": "Fuse-v0"}), TASK.stress.adversary
    config = config.model_copy(update={"search_episodes": 4})
    assert prepare_driver("constant", env, config, FixedMask([True] * 9), seed, "test", 200)[0].proposal == 1


@pytest.mark.parametrize(("horizon", "episodes", "each"), [(200, 32, 8), (1000, 200, 16), (1000, 32, 3)])
def test_the_search_is_cut_only_for_a_small_test_of_long_episodes(horizon, episodes, each):
    env = TASK.env.model_copy(update={"id": "Fuse-v0", "horizon": horizon})
    config = TASK.stress.adversary.model_copy(update={"search_episodes": 4})
    _, search = prepare_driver("constant", env, config, FixedMask([True] * 9), 0, "test", episodes)
    assert 3.5 * 9 * each < search.metrics["episodes"] <= 4 * 9 * each  # four rounds halve nine pushes to one
