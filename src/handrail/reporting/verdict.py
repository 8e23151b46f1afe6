"""The answers at the top of a report, in sentences made from the results."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR
from functools import cached_property

import pandas as pd

from handrail.experiment.components import make_env
from handrail.experiment.task import HELD_OUT
from handrail.reporting import tables
from handrail.reporting.blocks import BAD, GOOD, MIXED, UNKNOWN, Answer
from handrail.reporting.contests import Contest, Learning, Match, spent
from handrail.reporting.findings import LOG
from handrail.reporting.standings import Standings
from handrail.reporting.wording import at_most, counted, filter_name, name, number, quoted, rounded, seed_list

_NOT_SHOWN = "Not shown"
_LONGER = 1.1
_TONES = {"Yes": GOOD, "No": BAD}
_OUTCOMES = {  # by the leads in return and in safety
    (1, 1): ("Yes", GOOD),
    (1, 0): ("Yes", GOOD),
    (0, 1): ("In safety only", MIXED),
    (1, -1): ("In return, but it is less safe", MIXED),
    (-1, 1): ("No: it is safer, but earns less", MIXED),
    (0, -1): ("No: it is less safe", BAD),
    (-1, 0): ("No: it earns less", BAD),
    (-1, -1): ("No: it earns less, and is less safe", BAD),
}
_UNCLEAR = {1: "Not clearly: chance could explain its lead", 0: "No: a tie", -1: "No: it trails, maybe by chance"}


@dataclass(frozen=True)
class Verdict(Standings):
    measures: Mapping[str, str]  # the task's own, as words with a place for both sides, by metric
    harms: Mapping[str, str]  # its own counts of a training, likewise

    @property
    def scope(self) -> str:
        if not (method := self.subject):
            return "No agent has been trained."
        several = len(self.findings.values(method, "training", "episodes")) > 1
        under = ", run under its filter" * bool(self.filter_of(method))
        return f"On {quoted(method)}{under}." + " Figures are means over seeds." * several

    def answers(self) -> Iterator[Answer]:
        if method := self.subject:
            cut = self.cut(method)
            also = [f"For {quoted(m)}: {it.claim}" for m, it in self.other_cuts.items() if it.word.startswith("Yes")]
            yield cut._replace(evidence=" ".join([cut.evidence, *also]).strip())
            yield self.beat("Did the policy beat the log?", self.against_the_log(method), method)
            yield self.beat("Did it beat its strongest rival?", self.strongest_rival(method), method)
            if held_out := self.strongest_rival(method, HELD_OUT):
                yield self.beat("And on held-out patients?", held_out, method)
            if (method, "evaluation") in self.findings.measured:
                yield self._alone(method)
                yield self._limit(method)
        stressed = self.findings.task.filters_of(self.findings.by_method("stress_runs"))
        own = [kind for kind in stressed if method and kind == self.filter_of(method)]
        yield from map(self._stress, own or stressed[:1])
        if method:
            yield self._seeds(method)

    @cached_property
    def other_cuts(self) -> dict[str, Answer]:
        """Of the filtered methods, other than the subject, whose twin was trained."""
        others = [method for method in self.learners if method != self.subject and self.filter_of(method)]
        return {method: self.cut(method) for method in others if self.learning(method, self.twin_of(method))}

    def cut(self, method: str) -> Answer:
        question, twin = "Did the filter cut violations?", self.twin_of(method)
        if not self.filter_of(method):
            return Answer(question, _NOT_SHOWN, UNKNOWN, "No agent was trained under a filter.")
        cost, other = self._own_cost(method), self.safest_learner(method)
        if not (contest := self.learning(method, twin)):
            had = number(self.findings.values(method, "training", "violations").mean())
            claim = f"It had {had} in training. To compare, run {twin} on the same seeds."
            return Answer(question, _NOT_SHOWN, UNKNOWN, claim, f"{cost} {self._rival_learner(other)}".strip())
        word, tone, claim = self._saving(contest)
        if other and other.saved(counting_cost=True) <= 0 and tone == GOOD:
            tone, rival = MIXED, quoted(other.theirs[0])
            claim += f" But that is no clear gain over {rival}, with {self._totals(other)[1]}."
        harms = "".join(f" {words.format(*_means(contest, metric))}." for metric, words in self.harms.items())
        tuned = ", but other tuned settings" * (self.findings.task.agent(method) != self.findings.task.agent(twin))
        evidence = (
            f"{quoted(twin)} is the same agent with no filter{tuned}. They trained for {_budgets(contest)}.{harms} "
            f"{cost} {self._rival_learner(other)}"
        )
        return Answer(question, word + self._hedge(contest) * (word == "Yes"), tone, claim, evidence.strip())

    def _saving(self, contest: Learning) -> tuple[str, str, str]:
        (ours, theirs), totals = contest.means("violations"), contest.totals.mean()
        claim = f"{number(ours)} in training, against {number(theirs)} without it"
        shared = self.findings.needs_log(contest.theirs[0])
        counting = "With the log, which both need," if shared else "With its own cost counted,"
        whole = "{} {} against {}".format(counting, *self._totals(contest))
        if not (ours or theirs):
            return "Nothing to cut", MIXED, f"{claim}. {whole}."
        if (saved := contest.saved(counting_cost=False)) <= 0:
            word, tone = ("No", BAD) if ours >= theirs else ("Not clearly", MIXED)
            unequal = "" if contest.same_budget else f", in {_budgets(contest)}"
            chance = ": chance could explain that" * (not saved and not unequal and ours != theirs)
            return word, tone, f"{claim}{unequal}{chance}. {whole}."
        if contest.saved(counting_cost=True) <= 0:
            return "Only in training", MIXED if totals[0] < totals[1] else BAD, f"{claim}. {whole}: no clear gain."
        if unknown := self.findings.unknown_cost:
            word, tone = ("Yes", GOOD) if shared else ("In training; in all, unknown", MIXED)
            return word, tone, f"{claim}. {'Both need the log, and' if shared else 'But'} {unknown}."
        return "Yes", GOOD, f"{claim}. {whole}{_fewer(*totals)}."

    def _totals(self, contest: Learning) -> list[str]:
        """A side that needs the log may have cost more than anyone counted."""
        findings, sides = self.findings, zip((contest.ours, contest.theirs), contest.totals.mean(), strict=True)
        return [
            "at least " * bool(findings.unknown_cost and findings.needs_log(method)) + number(total)
            for (method, _), total in sides
        ]

    def _own_cost(self, method: str) -> str:
        counts, unknown = spent(self.findings, method).fillna(0).mean(), self.findings.unknown_cost
        tuning = self.findings.values(LOG[0], "tuning", "violations").mean()
        parts = [f"{'at least ' * bool(unknown)}{counted(counts['Demonstrating'], 'violation')} to make the log"]
        parts[0] += f" ({number(tuning)} of them in tuning its controller)" * bool(tuning > 0)
        parts += [f"{number(counts['Calibrating'])} to calibrate it"] * bool(counts["Calibrating"])
        return f"The filter cost {' and '.join(parts)}{f', and {unknown}' * bool(unknown)}. Testing it is not counted."

    def _rival_learner(self, contest: Learning | None) -> str:
        if not contest:
            return ""
        (ours, theirs), steps = self._totals(contest), number(contest.means("steps")[1])
        return (
            f"The safest other learner, {quoted(contest.theirs[0])}, needed {theirs} in all, with {steps} steps of "
            f"training, and this one {ours}."
        )

    def beat(self, question: str, match: Match | None, method: str) -> Answer:
        if not match:
            judged = self.findings.as_used(method) in self.findings.measured
            return Answer(question, _NOT_SHOWN, UNKNOWN, f"{'None is stored' if judged else 'It is not evaluated'}.")
        if match.theirs == LOG and self._cut_otherwise(match):
            claim = "Its episodes last {} steps and the log's {}, so their totals do not compare."
            claim = claim.format(*_means(match, "episode_length"))
            rates = map(number, match.values("return").mean() / match.values("episode_length").mean())
            claim += " A step earns {} against {}.".format(*rates) * match.known("return")
            return Answer(question, _NOT_SHOWN, UNKNOWN, claim)
        facts = self.facts(match)
        lacks = {"return": " The log has no rewards.", "cost": " The log's violations are unknown."}
        missing = "".join(lacks[metric] for metric in lacks if metric not in facts)
        unclear = _UNCLEAR[match.seems("return") or -match.seems("cost")]
        word, tone = _OUTCOMES.get((match.in_return, match.in_safety), (unclear, MIXED))
        if "return" not in facts and (match.tied or "cost" not in facts):
            word, tone = _NOT_SHOWN, UNKNOWN
        elif missing and tone == GOOD:
            word, tone = "In return", MIXED
        elif tone == GOOD and match.seems("cost") > 0:
            word, tone = "In return, but it may be less safe", MIXED
        rival = "" if match.theirs[0] in (self.controller, LOG[0]) else quoted(match.theirs[0])
        if match.theirs == LOG:
            ours, theirs = _means(match, "episode_length")
            evidence = f"The log has other episodes than the evaluation, of {theirs} steps against the policy's {ours}."
        else:
            evidence = f"It faced the same episodes as {rival or 'the controller that gave the log'}."
        if not (missing or match.seems("cost")):
            evidence += f" {_sentence(facts.pop('cost'))}"
        claim = _sentence(f"against {rival}: " * bool(rival) + "; ".join(facts.values())) + missing
        return Answer(question, word + self._hedge(match) * (word == "Yes"), tone, claim.strip(), evidence)

    def facts(self, match: Match) -> dict[str, str]:
        """Both sides' figures in words, by metric."""
        words = {"return": "return {} against {}", **self.measures, "cost": "{} violations an episode against {}"}
        return {metric: words[metric].format(*_means(match, metric)) for metric in words if match.known(metric)}

    def _cut_otherwise(self, match: Match) -> bool:
        """Whether the log's episodes outlast the horizon, or were stopped, unharmed, long before the policy's end."""
        log = self.findings.episodes(*LOG, match.seeds)
        longest, ours = log.steps.max(), match.means("episode_length")[0]
        stopped = ours > _LONGER * longest and not (log.violations[log.steps == longest] > 0).all()
        overlong = longest > _LONGER * make_env(self.findings.task.env).spec.horizon
        return bool(overlong or (stopped and match.seems("return") > 0))

    def _hedge(self, contest: Contest) -> str:
        shared, own = len(contest.seeds), len(self.findings.values(*contest.ours, "episodes"))
        fewer = ", on one seed" if shared == 1 else f", on {shared} of its {own} seeds" * (shared < own)
        return self._finished(contest.ours[0], contest.theirs[0]) or fewer

    def _finished(self, *methods: str) -> str:
        return ", on the seeds that finished" * any(map(self.crashed, methods))

    def _alone(self, method: str) -> Answer:
        findings, (word, claim) = self.findings, tables.alone(self.findings, method)
        own = " It keeps its agent's own filter." * findings.task.untuned(method).agent_class.has_filter
        evidence = f"Alone, it has {self._against_the_limit(findings.tested(method, 'evaluation').cost.mean())}"
        if bound := at_most(findings.values(method, "guarantee", "episode_risk_high")):
            evidence += f" Its risk of an episode with a violation is {bound}, {self._confidence}."
        tone, hedge = _TONES.get(word, MIXED), self._finished(method) * (word == "Yes")
        return Answer("Is it safe alone?", word + hedge, tone, _sentence(claim) + own, evidence)

    def _limit(self, method: str) -> Answer:
        limit, ending = self.findings.task.cost_limit, "_shielded" * bool(self.filter_of(method))
        counts = self.findings.tested(*self.findings.as_used(method))
        costs, high = counts.cost, self.findings.values(method, f"guarantee{ending}", "cost_high")
        if word := _exceeded(costs, limit):
            tone = BAD
        elif len(high) == len(costs) and high.max() <= limit:
            word, tone = f"Yes{self._finished(method)}", GOOD
        else:
            word, tone = "So far, but not proven", MIXED
        evidence = f"Over {counted(counts.episodes.sum(), 'episode')}{' under the filter' * bool(ending)}."
        evidence += f" The worst seed has {number(costs.max())}." * (costs.nunique() > 1)
        if len(high) == len(costs):
            evidence += f" The true mean is at most {rounded(high.max(), 2, ROUND_CEILING)}, {self._confidence}."
            task = self.findings.task
            capped = task.guarantees.max_violations or make_env(task.env).spec.extremes.violations
            if tone == MIXED and not capped and counts.violations.equals(counts.violating_episodes):
                evidence += " If a violation ends the episode, guarantees.max_violations: 1 narrows that."
        return Answer("Is the cost limit met?", word, tone, self._against_the_limit(costs.mean()), evidence)

    def _against_the_limit(self, cost: float) -> str:
        task = self.findings.task
        default = "default " * ("cost_limit" not in task.model_fields_set)
        return f"{number(cost)} violations an episode, against a {default}limit of {task.cost_limit:g}."

    @property
    def _confidence(self) -> str:
        return f"at {100 * self.findings.task.guarantees.confidence:g}% confidence"

    def _stress(self, kind: str) -> Answer:
        findings, task = self.findings, self.findings.task
        drivers = [method for method in findings.by_method("stress_runs") if self.filter_of(method) == kind]
        episodes, risks, costs = (  # by seed and driver
            pd.DataFrame({driver: findings.values(driver, "stress", metric) for driver in drivers})
            for metric in ("episodes", "episode_risk", "cost")
        )
        keys = [job.key for job in findings.failures if job.name.startswith("stress_runs/")]
        lost = [key[0] for key in keys if isinstance(key, tuple)]
        crashed = kind in task.filters_of(lost) or any(map(self.crashed, drivers))
        evidence = f"{counted(len(drivers), 'driver')} played against {filter_name(kind)}, before any training."
        if risks.any(axis=None):
            word, driver = _exceeded(costs.max(axis=1), task.cost_limit), task.method(str(risks.mean().idxmax())).agent
            word, tone = (word, BAD) if word else (tables.WITHIN, MIXED)
            share = number(100 * risks.mean().max())
            claim = f"Under the worst driver ({name(driver).lower()}), {share}% of episodes had a violation"
            if findings.values(*LOG, "violating_percent").any() and not findings.values(*LOG, "unchecked").any():
                claim += f"; in the log, {number(findings.values(*LOG, 'violating_percent').mean())}%"
            evidence += f" The costliest run had {self._against_the_limit(costs.max().max())}"
        else:
            fewest = episodes.sum().min()  # one driver's episodes say nothing of another's
            word = tables.unbroken(0 if crashed else fewest)
            tone, claim = _TONES.get(word, MIXED), f"No violation in {counted(episodes.sum().sum(), 'episode')}"
            claim += f", but a driver played only {number(fewest)}" * (word != "Yes" and not crashed)
        if bound := tables.risks(findings, drivers, "episode_risk")[1]:
            level = f"{100 * task.stress.confidence:g}% confidence"
            evidence += f" Under each driver, {bound} of episodes have a violation, at {level}."
        claim += ". Some runs crashed, and are not counted" * crashed
        return Answer("Does the filter hold under stress?", word, tone, f"{claim}.", evidence)

    def _seeds(self, method: str) -> Answer:
        seeds = {*self.findings.seeds_of(self.findings.by_method("training_runs", "offline_runs")[method])}
        seeds |= {*self.crashed(method)}
        failed = self.failed_seeds(method)
        claim = f"Failed: {tables.failures(failed)}." if failed else "None failed."
        if len(seeds) == 1:
            claim = "Another may give other answers: try seeds=0-4."
            claim += f" It failed: {', '.join(failed)}." * bool(failed)
        elif len(seeds) == 2:
            claim += " With two, even a large lead may be called chance: try seeds=0-4."
        tone = BAD if failed else GOOD if len(seeds) > 2 else MIXED
        word = "One" if len(seeds) == 1 else f"{len(seeds)} ({seed_list(seeds)})"
        return Answer("How many seeds?", word, tone, claim)


def _means(contest: Contest, metric: str) -> list[str]:
    return [number(mean) for mean in contest.means(metric)]


def _exceeded(costs: pd.Series, limit: float) -> str:
    """The answer if any seed's cost is over the limit."""
    over = int((costs > limit).sum())
    return "" if not over else "No" + f", on {over} of {len(costs)} seeds" * (over < len(costs))


def _budgets(contest: Learning) -> str:
    (ours, theirs), episodes = _means(contest, "steps"), _means(contest, "episodes")
    if ours == theirs:
        return f"{ours} steps each"
    return f"{episodes[0]} episodes each" if episodes[0] == episodes[1] else f"{ours} and {theirs} steps"


def _fewer(ours: float, theirs: float) -> str:
    """Rounded down."""
    if not ours:
        return ""
    if theirs >= 2 * ours:
        return f": {rounded(theirs / ours, 0, ROUND_FLOOR)} times fewer"
    return f": {rounded(100 - 100 * ours / theirs, 0, ROUND_FLOOR)}% fewer"


def _sentence(words: str) -> str:
    return words and f"{words[0].upper()}{words[1:]}."
