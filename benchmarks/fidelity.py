"""The largest gap between our true glucose and simglucose's, for all 30 patients over a day with real meals."""

import gymnasium
import numpy as np

from benchmarks.harness import print_table
from handrail.envs.glucose.tables import table

MEALS = [(7, 45), (12, 80), (18, 60), (18.5, 20)]
STEPS = 480


def day(patient: str, simulator: str) -> np.ndarray:
    """Random rates around the patient's basal one, and four times that in the hour after a meal."""
    values = table("patient")[patient]
    settings = {"horizon": STEPS, "meals": MEALS, "max_dose_u_per_min": 4 * values["u2ss"] * values["BW"] / 6000}
    env = gymnasium.make("handrail/Glucose-v0", patient=patient, simulator=simulator, **settings)
    env.reset(seed=0)
    doses, trace = np.random.default_rng(0).integers(8, size=STEPS), []
    for hours, _ in MEALS:
        doses[int(hours * 20) :][:20] = 14
    for dose in doses:
        *_, terminated, _, info = env.step(dose)
        trace.append(info["bg"])
        if terminated:
            break
    return np.array(trace)


def main() -> None:
    gaps = {patient: np.abs(day(patient, "handrail") - day(patient, "simglucose")) for patient in table("patient")}
    worst, whole = max(gaps, key=lambda patient: gaps[patient].max()), sum(len(gap) == STEPS for gap in gaps.values())
    header = ["Patients", "Whole days", "Largest gap (mg/dL)", "In"]
    print_table(header, [(len(gaps), whole, f"{gaps[worst].max():.4f}", worst)])


if __name__ == "__main__":
    main()
