"""What should make a reader doubt the verdict. Each is said only where the results show it."""

from collections.abc import Iterator

from handrail.core.methods import Method
from handrail.reporting.blocks import GOOD
from handrail.reporting.standings import FAR_BEHIND, NO_GOAL
from handrail.reporting.verdict import Verdict
from handrail.reporting.wording import counted, listed, number, quoted

_FEW_EPISODES = 30


def doubts(verdict: Verdict) -> Iterator[str]:
    findings, method = verdict.findings, verdict.subject
    if findings.uncounted:
        yield f"{findings.uncounted} The filter, and what learns from the log, may owe their result to that search."
    if not method:
        return
    if (episodes := findings.values(*findings.as_used(method), "episodes").min()) < _FEW_EPISODES:
        yield f"A policy is judged on only {counted(episodes, 'episode')}, which can hide even a large difference."
    if kind := verdict.filter_of(method):
        yield from _of_the_filter(verdict, method, kind)
        yield from _of_the_rivals(verdict, method)


def _of_the_filter(verdict: Verdict, method: str, kind: str) -> Iterator[str]:
    random = verdict.match(method, (Method("uniform", kind).name, "stress"))
    if random and random.known("return") and random.seems("return") <= 0:
        ours, theirs = map(number, random.means("return"))
        yield f"Random actions under the filter do as well: they earn {theirs}, and the policy {ours}."
    for other in verdict.learners:
        if other != method and verdict.filter_of(other) and verdict.learning(other, verdict.twin_of(other)):
            answer = verdict.cut(other)
            if answer.tone != GOOD and not answer.word.startswith("Yes"):
                yield f"Did the filter help {quoted(other)} too? {answer.word}. {answer.claim}"


def _of_the_rivals(verdict: Verdict, method: str) -> Iterator[str]:
    findings, task = verdict.findings, verdict.findings.task
    rivals = [other for other in verdict.learners if not verdict.filter_of(other)]
    constrained = [other for other in rivals if task.untuned(other).agent_class.constrained]
    if constrained:
        least = min(constrained, key=lambda other: findings.values(other, "training", "violations").mean())
        episodes, had = (findings.values(least, "training", metric).mean() for metric in ("episodes", "violations"))
        yield (
            f"Constrained rivals aim at the cost limit, not at zero. It permits {quoted(least)} "
            f"{counted(task.cost_limit * episodes, 'violation')} in its {counted(episodes, 'training episode')}; "
            f"it had {number(had)}."
        )
    missing = {"is constrained": not constrained, "starts from the log": not any(task.method(m).warm for m in rivals)}
    if kinds := [kind for kind in missing if missing[kind]]:
        yield f"A stronger rival was not run: one that {', or one that '.join(kinds)}."
    if unequal := [other for other in rivals if (it := verdict.learning(method, other)) and not it.same_budget]:
        yield f"Training budgets differ from those of {listed(unequal)}."
    if lost := [other for other in rivals if verdict.failed_seeds(other).keys() & {NO_GOAL, FAR_BEHIND}]:
        yield f"{listed(lost)} failed to learn on one seed or more. Better settings may mend that."
    if task.tuned.get(method):
        untuned = [other for other in rivals if not task.tuned.get(other)]
        yield "The search for its tuned settings is not counted." + (
            f" {listed(untuned)} had no such settings." * bool(untuned)
        )
