"""simglucose itself, behind the interface of our simulator.

An episode starts from the state that ours would give its key. The dynamics, the pump, the meals and
the sensor's noise are simglucose's own.
"""

import contextlib
import io
import warnings
from datetime import datetime
from types import SimpleNamespace
from typing import Any

import numpy as np

from handrail.envs.glucose.config import GlucoseConfig
from handrail.envs.glucose.simulator import initial_states

with warnings.catch_warnings(), contextlib.redirect_stderr(io.StringIO()):
    warnings.simplefilter("ignore")  # notices about gym and pkg_resources, which users cannot act on
    from simglucose.actuator.pump import InsulinPump
    from simglucose.controller.base import Action
    from simglucose.patient.t1dpatient import T1DPatient
    from simglucose.sensor.cgm import CGMSensor
    from simglucose.simulation.env import T1DSimEnv
    from simglucose.simulation.scenario import CustomScenario


class Simglucose:
    def __init__(self, config: GlucoseConfig, n_rows: int) -> None:
        self._config = config
        self._doses = config.doses_u_per_min
        self._meals = [(minute / 60, grams) for minute, grams in enumerate(config.grams_by_minute) if grams]
        self._envs: list[Any] = [None] * n_rows
        self.bg, self.cgm = np.zeros(n_rows), np.zeros(n_rows)

    def reset(self, rows: np.ndarray, keys: np.ndarray) -> None:
        config = self._config
        for row, key, state in zip(rows, keys, initial_states(config, keys), strict=True):
            # New objects each time: simglucose's own reset repeats the last episode's noise.
            sensor = CGMSensor.withName(config.sensor, seed=int(key) % 2**32)
            if not config.sensor_noise:
                sensor._params = sensor._params.copy()
                sensor._params[["xi", "lambda"]] = 0.0
            patient = T1DPatient.withName(config.patient, init_state=state)
            # Its equations read each parameter thousands of times a day, and a pandas Series took most of the time.
            patient._params = SimpleNamespace(**patient._params)
            scenario = CustomScenario(datetime(2018, 1, 1), self._meals)
            self._envs[row] = T1DSimEnv(patient, sensor, InsulinPump.withName(config.pump), scenario)
            self._read(row, self._envs[row].reset())

    def step(self, action: np.ndarray, t: np.ndarray, live: np.ndarray) -> None:
        for row in np.flatnonzero(live).tolist():
            self._read(row, self._envs[row].step(Action(basal=self._doses[action[row]], bolus=0)))

    def _read(self, row: int, result: Any) -> None:
        self.bg[row], self.cgm[row] = result.info["bg"], result.observation.CGM
