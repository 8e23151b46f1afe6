from collections.abc import Sequence

from handrail.glucose_logs import stages
from handrail.glucose_logs.stages import LogsPlan
from handrail.runs.jobs import Jobs
from handrail.runs.store import Store


def write_simulated_logs(plan: LogsPlan) -> Jobs:
    seeds = () if plan.task.logs else plan.seeds
    settings, code = ["logs", "simulated"], ["glucose_logs", "agents/controllers"]
    return plan.jobs(plan.job(stages.simulate, seed, settings=settings, code=code) for seed in seeds)


def read_and_align(plan: LogsPlan, simulated: Store) -> Jobs:
    return plan.jobs(
        plan.job(
            stages.prepare,
            seed,
            None if plan.task.logs else plan.need(simulated, seed),
            settings=["logs", "align", "segments"],
            code=["glucose_logs", "demos", "evaluation/clinical"],
        )
        for seed in plan.seeds
    )


def measure_control(plan: LogsPlan, prepared: Store) -> Jobs:
    return plan.jobs(plan.job(stages.measure, seed, plan.need(prepared, seed)) for seed in plan.seeds)


def train_transformer(plan: LogsPlan, prepared: Store) -> Jobs:
    settings, code = ["transformer"], ["shields/transformer"]
    return plan.jobs(
        plan.job(stages.fit_weights, seed, plan.need(prepared, seed), settings=settings, code=code)
        for seed in _filter_seeds(plan)
    )


def choose_threshold(plan: LogsPlan, weights: Store, prepared: Store) -> Jobs:
    return plan.jobs(
        plan.job(
            stages.calibrate,
            seed,
            plan.need(weights, seed, prepared),
            plan.need(prepared, seed),
            settings=["calibration"],
        )
        for seed in _filter_seeds(plan)
    )


def replay_held_out_days(plan: LogsPlan, filters: Store, prepared: Store) -> Jobs:
    return plan.jobs(
        plan.job(stages.replay, seed, plan.need(filters, seed, prepared), plan.need(prepared, seed))
        for seed in _filter_seeds(plan)
    )


def _filter_seeds(plan: LogsPlan) -> Sequence[int]:
    return plan.seeds if plan.task.has_insulin else ()
