"""A benchmark's run. It is apart from its tests, since its fingerprint reads all that its module imports."""

CALLS, BROKEN = [], set()


def toy(plant, seed):
    CALLS.append((plant, seed))
    if (plant, seed) in BROKEN:
        raise ValueError("It diverged.")
    return {"plant": plant, "seed": seed, "value": 10 * seed}
