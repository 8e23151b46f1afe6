"""Taking any filter out of Gymnasium. The parts are named as text, so that an edit to them redoes no job."""

from pathlib import Path
from typing import Any, ClassVar

from handrail.core.config import import_named


class Deployable:
    insight: ClassVar[str] = "handrail.filters.insight:Insight"  # `module:Class`
    graph: ClassVar[str | None] = None  # `module:Class` of its part in an exported file

    def guard(self, rules: Any = ()) -> Any:
        """For a control loop: `reset()`, `step(obs, proposed)`, then `decision` and `why()`. See docs/deploying.md.

        `rules` are `Rule`s, which no filter stores, and any `DoseRules`, in place of those of the filter's task.
        """
        return import_named("handrail.filters.loop:LoopGuard")(self, rules)

    def export(self, path: str | Path, rules: Any = ()) -> float:
        """Write one ONNX file, if it agrees with `guard(rules)`. Returns the share of tried steps on which it did.

        Its inputs are `obs` (the flat columns, in the order of `observations`), `proposed` (a discrete one as
        `[[value]]`) and `state` (zeros at an episode's start). Its outputs are `action` and `next_state`. All are one
        row of float32.
        """
        return import_named("handrail.filters.export.file:export")(self, Path(path), rules)
