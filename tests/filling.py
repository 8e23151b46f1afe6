"""Running a node outside Kedro."""

from handrail.runs.store import Store


def filled(folder, node, *inputs):
    """The store in `folder`, once the node has filled it."""
    node(*inputs, store=Store(folder, "some_stage"))
    return Store(folder, "some_stage")


def each_seed(plan, work, *stores, store, **options):
    """A node for any work."""
    return store.map(plan.per_seed(work, *stores, **options), plan.backend)
