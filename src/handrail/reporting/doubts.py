"""What should make a reader doubt the verdict. Each is said only where the results show it."""

from collections.abc import Iterator

from handrail.core.methods import Method
from handrail.experiment.task import HELD_OUT
from handrail.reporting.standings import FAR_BEHIND, NO_GOAL
from handrail.reporting.tables import over_limit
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
    if over := over_limit(findings.tested(*findings.as_used(method, HELD_OUT)).cost, findings.task.cost_limit):
        yield f"On held-out patients, the policy's cost is {over}."
    if kind := verdict.filter_of(method):
        yield from _of_the_filter(verdict, method, kind)
        yield from _of_the_rivals(verdict, method)


def _of_the_filter(verdict: Verdict, method: str, kind: str) -> Iterator[str]:
    twin, rival = verdict.twin_of(method), verdict.strongest_rival(method)
    if (match := verdict.match(method, (twin, "evaluation"))) and match.equalled and match != rival:
        facts = "; ".join(words for metric, words in verdict.facts(match).items() if metric != "cost")
        yield f"The policy is no clear gain over {quoted(twin)} with no filter: {facts}."
    for offline in verdict.findings.by_method("offline_runs"):
        if (match := verdict.match(method, (offline, "evaluation"))) and match.equalled:
            yield f"{quoted(offline)} does as well from the log alone, with no violation in training."
            break
    random = verdict.match(method, (Method("uniform", kind).name, "stress"))
    if random and random.known("return") and random.seems("return") <= 0:
        ours, theirs = map(number, random.means("return"))
        yield f"Random actions under the filter do as well: they earn {theirs}, and the policy {ours}."
    for other, answer in verdict.other_cuts.items():
        if not answer.word.startswith("Yes"):
            yield f"Did the filter help {quoted(other)} too? {answer.word}. {answer.claim}"


def _of_the_rivals(verdict: Verdict, method: str) -> Iterator[str]:
    findings, task = verdict.findings, verdict.findings.task
    rivals = [other for other in verdict.learners if not verdict.filter_of(other)]
    constrained = [other for other in rivals if task.untuned(other).agent_class.constrained]
    if constrained and task.cost_limit:
        least = min(constrained, key=lambda other: findings.values(other, "training", "violations").mean())
        episodes, had = (findings.values(least, "training", metric).mean() for metric in ("episodes", "violations"))
        yield (
            f"Constrained rivals aim at the cost limit, not at zero. It permits {quoted(least)} "
            f"{counted(task.cost_limit * episodes, 'violation')} in its {counted(episodes, 'training episode')}; "
            f"it had {number(had)}."
        )
    warm = any(task.method(other).warm for other in rivals)
    missing = {"is constrained": not constrained, "trains on from the log": not warm}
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
