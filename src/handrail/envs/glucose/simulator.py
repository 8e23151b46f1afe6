"""A batch of patients with their pumps and sensors, stepped as simglucose steps one."""

import numpy as np
from numba import njit

from handrail.core.seeding import normals
from handrail.envs.glucose import ode
from handrail.envs.glucose.config import GlucoseConfig
from handrail.envs.glucose.ode import LANES, N_STATES, integrate
from handrail.envs.glucose.sensor import knots_needed, sensor_noise
from handrail.envs.glucose.tables import lookup

_PMOL_PER_U = 6000
_EATING_G_PER_MIN = 5.0


def initial_states(config: GlucoseConfig, keys: np.ndarray) -> np.ndarray:
    """[len(keys), 13]. Randomised, each glucose state has a variance of a tenth of its mean."""
    rest = [value for name, value in lookup("patient", config.patient).items() if name.startswith("x0_")]
    states = np.tile(np.array(rest, float), (len(keys), 1))
    if config.random_initial_glucose:
        mean = states[:, ode.GLUCOSE_STATES]
        states[:, ode.GLUCOSE_STATES] += np.sqrt(0.1 * mean) * normals(~keys, 3)
    return states


def _substeps(config: GlucoseConfig) -> int:
    """Runge-Kutta steps a minute. Gastric emptying switches sharply, with an error in step with the meal."""
    return 1 if config.grams_by_minute.sum() <= 1 else 4


@njit(cache=True, error_model="numpy")
def _step(
    states: np.ndarray,
    parameters: np.ndarray,
    scratch: np.ndarray,
    bg: np.ndarray,
    cgm: np.ndarray,
    held: np.ndarray,
    plate: np.ndarray,
    noise: np.ndarray,
    served: np.ndarray,
    delivered: np.ndarray,
    limits: np.ndarray,
    substeps: int,
    action: np.ndarray,
    t: np.ndarray,
    live: np.ndarray,
) -> None:
    """BG and CGM become their means over the step's minutes; the sensor samples in the last one."""
    minutes = served.shape[1]
    for block in range(len(states)):
        x, p, first = states[block], parameters[block], block * LANES
        n = min(LANES, len(t) - first)
        for i in range(n):
            p[ode.INSULIN + i] = delivered[action[first + i]] / p[ode.BW + i]
            bg[first + i] = 0.0
        for minute in range(minutes):
            for i in range(n):
                row = first + i
                uneaten = plate[row] + (served[t[row], minute] if live[row] else 0.0)
                eaten = min(uneaten, _EATING_G_PER_MIN)
                if eaten > 0 and p[ode.FOOD + i] == 0:  # a new meal joins what the stomach holds
                    p[ode.MEAL + i] = x[ode.STOMACH_SOLID + i] + x[ode.STOMACH_LIQUID + i]
                p[ode.FOOD + i] = 1000.0 * eaten
                p[ode.MEAL + i] += 1000.0 * eaten
                plate[row] = uneaten - eaten
            for _ in range(substeps):
                integrate(x, p, scratch, n, 1 / substeps)
            for i in range(n):
                bg[first + i] += x[ode.SKIN_GLUCOSE + i]
        for i in range(n):
            row = first + i
            if live[row]:
                sample = x[ode.SKIN_GLUCOSE + i] / p[ode.VG + i] + noise[row, t[row] + 1]
                sample = min(max(sample, limits[0]), limits[1])
                bg[row] /= minutes * p[ode.VG + i]
                cgm[row] = (held[row] * (minutes - 1) + sample) / minutes
                held[row] = sample


class Simulator:
    """`bg` and `cgm` hold each row's latest values in mg/dL."""

    def __init__(self, config: GlucoseConfig, n_rows: int) -> None:
        self._config = config
        self._patient, self._sensor = lookup("patient", config.patient), lookup("sensor", config.sensor)
        pump = lookup("pump", config.pump)
        n_blocks = -(-n_rows // LANES)
        self._states = np.zeros((n_blocks, N_STATES * LANES))
        self._parameters = ode.parameter_blocks(self._patient, n_blocks)
        self.bg, self.cgm = np.zeros(n_rows), np.zeros(n_rows)
        self._held = np.zeros(n_rows)  # the sensor's last sample
        self._plate = np.zeros(n_rows)  # grams served and not yet eaten
        self._noise = np.zeros((n_rows, config.horizon + 1), np.float32)
        self._limits = np.array([self._sensor["min"], self._sensor["max"]], float)
        pmol = np.round(config.doses_u_per_min * _PMOL_PER_U / pump["inc_basal"]) * pump["inc_basal"]
        self._arguments = (
            self._states,
            self._parameters,
            np.zeros((3, N_STATES * LANES)),
            self.bg,
            self.cgm,
            self._held,
            self._plate,
            self._noise,
            config.grams_by_minute.reshape(config.horizon, -1),
            np.clip(pmol, pump["min_basal"] * _PMOL_PER_U, pump["max_basal"] * _PMOL_PER_U),
            self._limits,
            _substeps(config),
        )

    def reset(self, rows: np.ndarray, keys: np.ndarray) -> None:
        states = initial_states(self._config, keys)
        block, lane = np.divmod(rows, LANES)
        self._states.reshape(-1, N_STATES, LANES)[block, :, lane] = states
        self._parameters[block, ode.FOOD + lane] = 0
        self._parameters[block, ode.MEAL + lane] = states[:, 0] + states[:, 1]
        if self._config.sensor_noise:
            end = self._config.horizon + 2  # simglucose discards its first sample
            draws = normals(keys, knots_needed(self._sensor, end))
            self._noise[rows] = sensor_noise(self._sensor, draws)[:, 1:end]
        self.bg[rows] = states[:, -1] / self._patient["Vg"]
        self.cgm[rows] = self._held[rows] = (self.bg[rows] + self._noise[rows, 0]).clip(*self._limits)
        self._plate[rows] = 0

    def step(self, action: np.ndarray, t: np.ndarray, live: np.ndarray) -> None:
        _step(*self._arguments, action, t, live)
