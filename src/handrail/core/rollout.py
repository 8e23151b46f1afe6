"""The one loop that steps environments: mask, propose, correct, step, count, restart."""

import sys
from collections.abc import Callable
from functools import partial

import numpy as np
import pandas as pd

from handrail.core.gate import Gate, grid_under
from handrail.core.ledger import Ledger
from handrail.core.protocols import BatchEnv, Filter, Moment, Policy
from handrail.core.rules import SILENT
from handrail.core.seeding import step_keys, stream_key, subkeys
from handrail.core.state import Stateful
from handrail.core.trajectories import CORRECTED, PROPOSED, Trajectories

UNLIMITED = sys.maxsize


class Rollout(Stateful):
    """Runs a policy under a filter, or under none. The filter is frozen unless it may `learn`.

    Episodes are numbered from `first_episode` as they start. Each is drawn from (seed, purpose, number), so
    rollouts with one seed and purpose face the same episodes.
    """

    stateful = ("_act", "_gate", "_next_episode", "_episode", "_ledger", "_moment")

    def __init__(
        self,
        env: BatchEnv,
        policy: Policy,
        filter: Filter | None = None,
        *,
        seed: int,
        purpose: str,
        first_episode: int = 0,
        learn: bool = False,
    ) -> None:
        n, spec = env.n_rows, env.spec
        actions = getattr(policy, "actions", grid_under(filter, spec.actions))
        self._env, self._policy, self._actions = env, policy, actions
        self._ruling = getattr(env, "ruling", None) if filter or spec.own_mask else None
        self._act, self._gate = policy.start(n), Gate(filter, spec.rules, actions, n, learn=learn)
        self.filter_learns = self._gate.learns
        self._world_key = stream_key(seed, f"{purpose}/world")
        self._choice_key = stream_key(seed, f"{purpose}/choice")
        self._next_episode = first_episode
        self._episode = np.zeros(n, np.int64)
        self._ledger = Ledger(spec, n)
        self._moment = Moment.idle(spec.observations, actions, n)

    def collect(self, *, episodes: int = UNLIMITED, steps: int = UNLIMITED, ticks: int = UNLIMITED) -> Trajectories:
        """Like `run`, and returns the steps."""
        recorded: list[dict[str, np.ndarray]] = []
        self.run(episodes=episodes, steps=steps, ticks=ticks, record=recorded.append)
        return Trajectories.stack(recorded, self._ledger.newly_finished(), filter_learns=self.filter_learns)

    def run(
        self,
        *,
        episodes: int = UNLIMITED,
        steps: int = UNLIMITED,
        ticks: int = UNLIMITED,
        record: Callable[[dict[str, np.ndarray]], None] | None = None,
    ) -> None:
        """Run until `episodes` more have started and ended, or exactly `steps` more are taken.

        Meeting `steps` exactly may cut episodes short. `ticks` pauses after that many steps of the whole batch,
        and cuts none. Episodes still under way go on in the next call.
        """
        moment, gate = self._moment, self._gate
        obs, t, last_action, live, *_ = moment
        n_live = int(np.count_nonzero(live))
        while steps and ticks:
            if episodes and n_live < min(len(live), steps):
                rows = np.flatnonzero(~live)[: min(episodes, steps - n_live)]
                self._start(rows)
                episodes, n_live = episodes - len(rows), n_live + len(rows)
            if n_live > steps:
                self._end(np.flatnonzero(live)[steps:], finished=False)
                n_live = steps
            if not n_live:
                return
            allowed = gate.mask(moment, self._ruling() if self._ruling else SILENT)
            proposed = self._act(moment, allowed)
            delivery = gate.deliver(moment, proposed, partial(self._redraw, allowed))
            action = delivery.action
            step = self._env.step(action, live)
            self._ledger.add(live, delivery, step)
            ended = (step.terminated | step.truncated) & live
            if gate.learns:
                gate.learn(moment, delivery, step.obs, step.violated & live, ended)
            if record:
                columns = {
                    "live": live,
                    "episode": self._episode,
                    "t": t,
                    "obs": obs,
                    "last_action": last_action,
                    "allowed": allowed,
                    "action": action,
                    "next_obs": step.obs,
                    "reward": step.reward,
                    "violated": step.violated,
                    "terminated": step.terminated,
                    "ended": ended,
                    **step.extras,
                    PROPOSED: proposed,
                }
                if action.ndim == 2:
                    columns["cell"] = delivery.cell
                    columns |= {CORRECTED: delivery.replaced} if gate.corrects else {}
                record({name: column.copy() for name, column in columns.items()})
            np.copyto(obs, step.obs, where=live[:, None])
            moment.advance(delivery.cell, action)
            steps, ticks = steps - n_live, ticks - 1
            if n_ended := int(np.count_nonzero(ended)):
                self._end(np.flatnonzero(ended), finished=True)
                n_live -= n_ended

    def retrace(self, actions: np.ndarray, rewards: np.ndarray) -> bool:
        """Bring a new environment up to the episodes under way, given the latest actions and rewards [T, B, ...].

        Nothing is counted again. False if the environment did not repeat itself.
        """
        obs, t, _, live, *_ = self._moment
        for ago in range(t[live].max(initial=0), 0, -1):
            if len(rows := np.flatnonzero(live & (t == ago))):
                self._env.reset(rows, subkeys(self._world_key, self._episode[rows]))
            begun = live & (t >= ago)
            step = self._env.step(actions[-ago], begun)
            changed = (step.reward != rewards[-ago]) | step.terminated | step.truncated
            if (begun & (changed | ((step.obs != obs).any(1) if ago == 1 else False))).any():
                return False
        return True

    @property
    def under_way(self) -> bool:
        return bool(self._moment.live.any())

    def episodes(self) -> pd.DataFrame:
        """The ledger's rows so far."""
        return self._ledger.to_frame()

    def finish(self) -> pd.DataFrame:
        """Stop the episodes still under way, and return the ledger's rows."""
        self._end(np.flatnonzero(self._moment.live), finished=False)
        return self.episodes()

    def _redraw(self, allowed: np.ndarray, rows: np.ndarray, count: int) -> np.ndarray:
        """From a fresh actor, so a policy that keeps a history draws without it."""
        each = rows.repeat(count)
        again = Moment(*(column[each] for column in self._moment))
        keys = step_keys(step_keys(again.key, again.t), np.tile(np.arange(count), len(rows)))
        drawn = self._policy.start(len(each))(again._replace(key=keys), allowed[each])
        return (self._actions.value(drawn) if drawn.ndim == 1 else drawn).reshape(len(rows), count, -1)

    def _start(self, rows: np.ndarray) -> None:
        numbers = np.arange(self._next_episode, self._next_episode + len(rows))
        self._next_episode += len(rows)
        self._episode[rows] = numbers
        self._moment.obs[rows] = self._env.reset(rows, subkeys(self._world_key, numbers))
        self._moment.begin(rows, subkeys(self._choice_key, numbers))

    def _end(self, rows: np.ndarray, *, finished: bool) -> None:
        self._ledger.close(rows, self._episode[rows], finished=finished)
        self._moment.live[rows] = False
        self._moment.t[rows] = 0
