"""Minari datasets, written by Minari itself."""

import json
import sys

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.envs.classic_control import CartPoleEnv
from toys import FixedMask

from handrail import HandrailError, ShieldedEnv, read_demonstrations
from handrail.core.spaces import flatten
from handrail.logs.read import log_files

minari = pytest.importorskip("minari")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# The keys are out of alphabetical order on purpose.
SPACE = spaces.Dict([("z", spaces.Box(-99, 99, (2,))), ("a", spaces.Tuple([spaces.Discrete(9)] * 2))])
COST = np.array([0, 0, 0, 0, 2.5, 0])  # from the reset and five actions, so action 3 is unsafe


@pytest.fixture(autouse=True)
def root(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))


def create(*infos, data_format="hdf5"):
    t = np.arange(6)
    episodes = [
        minari.data_collector.EpisodeBuffer(
            observations={"z": np.stack([10 * t, -t], 1).astype(np.float32), "a": (t, t + 1)},
            actions=t[:5] % 2,
            rewards=[1.0] * 5,
            terminations=[False] * 4 + [True],
            truncations=[False] * 5,
            infos=info,
        )
        for info in infos
    ]
    return minari.create_dataset_from_buffers(
        "walk-v0", episodes, observation_space=SPACE, action_space=spaces.Discrete(2), data_format=data_format
    )


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
def test_object_folder_and_id_give_the_steps_before_the_violation(tmp_path, data_format):
    mask = np.arange(6)[:, None] % 2 == [0, 1]
    dataset = create(*[{"safety": {"cost": list(COST)}, "mask": mask}] * 2, data_format=data_format)
    expected = [flatten(SPACE, {"z": [10 * t, -t], "a": (t, t + 1)}).tolist() for t in (0, 1, 4)]
    for source in (dataset, tmp_path / "walk-v0", "minari:walk-v0"):
        demos = read_demonstrations(source, columns={"unsafe": "safety/cost", "allowed": "mask"}, margin=1)
        assert (demos.step.tolist(), demos.episode.tolist()) == ([0, 1, 4] * 2, [0, 0, 1, 2, 2, 3])
        assert demos.obs.tolist() == expected * 2
        assert demos.allowed.argmax(1).tolist() == demos.action[:, 0].tolist() == [0, 1, 0] * 2
        assert demos.dropped == {"unsafe": 2, "margin": 2}
    files = sorted(file for file in (tmp_path / "walk-v0").rglob("*") if file.is_file())
    assert log_files("minari:walk-v0") == log_files(tmp_path / "walk-v0") == files


def test_infos_without_the_reset_entry_mark_the_same_step():
    assert read_demonstrations(create({"unsafe": COST[1:]}), margin=0).step.tolist() == [0, 1, 2, 4]


@pytest.mark.parametrize(
    ("infos", "columns", "message"),
    [
        ([{"cost": COST}], {"unsafe": "crash"}, "no column 'crash'; found 'cost'"),
        ([{"unsafe": COST}, {}], None, "episode 1, infos 'unsafe': found 0 entries"),
        ([{}, {"unsafe": COST}], None, "episode 0, infos 'unsafe': found 0 entries"),
        ([{"unsafe": np.where(COST, np.nan, 0)}], None, "episode 0, step 3, column 'unsafe'"),
        ([{}], None, "1 of 1 episodes terminate.*no `limits`"),
        ([{"unsafe": 0 * COST}, {"unsafe": 0 * COST, "hull": {"hits": COST}}], None, "'hull/hits' on 1"),
        ([{}], {"obs": "x"}, "Remove 'obs'"),
    ],
)
def test_faults_are_named(infos, columns, message):
    with pytest.raises(HandrailError, match=message):
        read_demonstrations(create(*infos), columns=columns)


def test_the_stored_last_observation_is_checked_and_keys_meet_by_name():
    sorted_space = spaces.Dict(dict(SPACE.spaces))
    demos = read_demonstrations(create({}), limits={"z": (None, 45)}, observation_space=sorted_space, margin=0)
    assert demos.whole.unsafe.tolist() == demos.whole.terminated.tolist() == [False] * 4 + [True]
    assert demos.whole.last_obs[0].tolist() == flatten(sorted_space, {"z": [50, -5], "a": (5, 6)}).tolist()


def test_the_action_that_a_shield_delivered_is_learned_and_its_penalty_is_given_back():
    notes = {"shield_action": [0, 1, 1, 1, 1, 1], "shield_penalty": [0, 0.5, 0, 0.5, 0, 0.5]}
    demos = read_demonstrations(create(notes | {"shield_replaced": np.arange(6) % 2 == 1}), endings="safe")
    assert (demos.action[:, 0].tolist(), demos.reward.tolist()) == ([1] * 5, [1.5, 1, 1.5, 1, 1.5])


@pytest.mark.parametrize("registered", [True, False])
def test_a_recording_around_a_shield_needs_its_infos(registered):
    env = gymnasium.make("CartPole-v1") if registered else CartPoleEnv()
    spec, stored = ShieldedEnv(env, FixedMask([True, False])).spec, create({}).storage.data_path / "metadata.json"
    stored.write_text(json.dumps(json.loads(stored.read_text()) | {"env_spec": spec.to_json()}))
    with pytest.raises(HandrailError, match=r"around a ShieldedEnv.*record_infos=True"):
        read_demonstrations("minari:walk-v0", endings="safe")


def test_an_absent_dataset_or_extra_is_explained(monkeypatch):
    with pytest.raises(HandrailError, match="no local Minari dataset"):
        log_files("minari:absent-v0")
    monkeypatch.setitem(sys.modules, "minari", None)
    with pytest.raises(HandrailError, match=r"handrail\[minari\]"):
        read_demonstrations("minari:absent-v0")
