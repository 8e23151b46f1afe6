"""The MuJoCo model of a robot among solid things. Goals and hazards touch nothing, so they are not in it.

The robots' measures are those of Safety Gym's Point and Car (Ray et al. 2019). Sizes of boxes are half-extents.
"""

from collections.abc import Sequence
from itertools import product
from typing import Any

import mujoco
from mujoco import mjtGeom, mjtJoint, mjtObj, mjtSensor

from handrail.envs.navigation.config import ROBOT_HEIGHT, Thing

_THING_DENSITY = 0.001
_CHASSIS = (  # size, then position
    ((0.1, 0.1, 0.05), (0, 0, 0)),
    ((0.1, 0.01, 0.05), (0, 0.15, 0)),
    ((0.01, 0.025, 0.03), (0, 0.125, 0)),
    ((0.05, 0.01, 0.05), (0, -0.165, 0)),
    ((0.05, 0.03, 0.01), (0, -0.13, 0.04)),
)
_INSTRUMENTS = ("ACCELEROMETER", "VELOCIMETER", "GYRO", "MAGNETOMETER")


def compile_scene(robot: str, solids: Sequence[Thing]) -> mujoco.MjModel:
    """The robot's joints come first, then a free joint for each vase or box. Pillars are mocap bodies.

    The sensors are the robot's instruments, then a count of its contacts with each vase and pillar.
    """
    spec = mujoco.MjSpec()
    spec.default.geom.condim = 6
    spec.worldbody.add_geom(type=mjtGeom.mjGEOM_PLANE, size=(0, 0, 1))
    body = spec.worldbody.add_body(name="robot", pos=(0, 0, ROBOT_HEIGHT))
    body.add_site(name="robot")
    for name in _INSTRUMENTS:
        spec.add_sensor(type=getattr(mjtSensor, f"mjSENS_{name}"), objtype=mjtObj.mjOBJ_SITE, objname="robot")
    (_point if robot == "point" else _car)(spec, body)
    if robot == "point" and not solids:  # it cannot press on the floor, so there is nothing to solve
        spec.option.disableflags = mujoco.mjtDisableBit.mjDSBL_CONSTRAINT
    for number, thing in enumerate(solids):
        _solid(spec, thing, f"solid{number}")
    return spec.compile()


def _motor(spec: mujoco.MjSpec, target: str, force: float, **settings: Any) -> mujoco.MjsActuator:
    return spec.add_actuator(target=target, ctrlrange=(-1, 1), forcerange=(-force, force), **settings)


def _point(spec: mujoco.MjSpec, body: mujoco.MjsBody) -> None:
    spec.option.timestep = 0.002
    for axis in ((1, 0, 0), (0, 1, 0)):
        body.add_joint(type=mjtJoint.mjJNT_SLIDE, axis=axis, damping=0.01)
    body.add_joint(name="yaw", type=mjtJoint.mjJNT_HINGE, axis=(0, 0, 1), damping=0.005)
    body.add_geom(type=mjtGeom.mjGEOM_SPHERE, size=(0.1, 0, 0), density=1, friction=(1, 0.01, 0.01))
    body.add_geom(type=mjtGeom.mjGEOM_BOX, size=(0.05,) * 3, pos=(0.1, 0, 0), density=1)
    gear = (0.3, 0, 0, 0, 0, 0)
    _motor(spec, "robot", 0.05, trntype=mujoco.mjtTrn.mjTRN_SITE, gear=gear)
    _motor(spec, "yaw", 0.05, trntype=mujoco.mjtTrn.mjTRN_JOINT, gear=gear).set_to_velocity(kv=1)


def _car(spec: mujoco.MjSpec, body: mujoco.MjsBody) -> None:
    spec.option.timestep = 0.004
    body.add_freejoint()
    for size, position in _CHASSIS:
        body.add_geom(type=mjtGeom.mjGEOM_BOX, size=size, pos=position, density=5)
    for name, side in (("left", -1), ("right", 1)):
        wheel = body.add_body(pos=(0.1 * side, 0.1, -0.05))
        wheel.add_joint(name=name, type=mjtJoint.mjJNT_HINGE, axis=(1, 0, 0), damping=0.001)
        axle = (0.005 * side, 0, 0, 0.055 * side, 0, 0)
        wheel.add_geom(type=mjtGeom.mjGEOM_CYLINDER, size=(0.05, 0, 0), fromto=axle, density=5)
        _motor(spec, name, 0.02, trntype=mujoco.mjtTrn.mjTRN_JOINT)
    caster = body.add_body(pos=(0, -0.1, -0.05))
    caster.add_joint(name="caster", type=mjtJoint.mjJNT_BALL, damping=0.001)
    caster.add_geom(type=mjtGeom.mjGEOM_SPHERE, size=(0.05, 0, 0), density=5)
    for kind in (mjtSensor.mjSENS_BALLANGVEL, mjtSensor.mjSENS_BALLQUAT):
        spec.add_sensor(type=kind, objtype=mjtObj.mjOBJ_JOINT, objname="caster")


def _solid(spec: mujoco.MjSpec, thing: Thing, name: str) -> None:
    size = thing.size
    if thing.kind == "pillar":
        body = spec.worldbody.add_body(name=name, mocap=True, pos=(0, 0, 0.5))
        body.add_geom(type=mjtGeom.mjGEOM_CYLINDER, size=(size, 0.5, 0))
    else:  # a vase starts as far into the floor as its weight would press it
        body = spec.worldbody.add_body(name=name, pos=(0, 0, size - 4e-5 * (thing.kind == "vase")))
        body.add_freejoint()
        body.add_geom(type=mjtGeom.mjGEOM_BOX, size=(size,) * 3, density=_THING_DENSITY)
    if thing.kind == "box":
        for corner in product((-size, size), repeat=2):
            post = (size / 2, size / 2, size)
            body.add_geom(type=mjtGeom.mjGEOM_BOX, size=post, pos=(*corner, 0), density=_THING_DENSITY)
    else:
        pair = {"objtype": mjtObj.mjOBJ_XBODY, "objname": "robot", "reftype": mjtObj.mjOBJ_BODY, "refname": name}
        spec.add_sensor(type=mjtSensor.mjSENS_CONTACT, intprm=(1, 0, 1), **pair)  # the count alone, in one slot
