"""The answers at the top of a report, in sentences made from the results."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import ROUND_CEILING, ROUND_FLOOR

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
            yield self.cut(method)
            yield self.beat("Did the policy beat the log?", self.against_the_log(method), method)
            yield self.beat("Did it beat its strongest rival?", self.strongest_rival(method), method)
            if held_out := self.strongest_rival(method, HELD_OUT):
                yield self.beat("And on held-out patients?", held_out, method)
            if (method, "evaluation") in self.findings.measured:
                yield self._alone(method)
                yield self._limit(method)
        yield from self._stress()
        if method:
            yield self._seeds(method)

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
            claim += f" But that is no clear gain over {rival}, with {number(other.totals[1].mean())}."
        harms = "".join(f" {words.format(*_means(contest, metric))}." for metric, words in self.harms.items())
        evidence = (
            f"{quoted(twin)} is the same agent with no filter. They trained for {_budgets(contest)}.{harms} {cost} "
            f"{self._rival_learner(other)}"
        )
        return Answer(question, word + self._hedge(contest) * (word == "Yes"), tone, claim, evidence.strip())

    def _saving(self, contest: Learning) -> tuple[str, str, str]:
        (ours, theirs), totals = contest.means("violations"), contest.totals.mean()
        claim = f"{number(ours)} in training, against {number(theirs)} without it"
        shared = self.findings.needs_log(contest.theirs[0])
        counting = "With the log, which both need," if shared else "With its own cost counted,"
        whole = f"{counting} {number(totals[0])} against {number(totals[1])}"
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
        (ours, theirs), steps = map(number, contest.totals.mean()), number(contest.means("steps")[1])
        return (
            f"The safest other learner, {quoted(contest.theirs[0])}, needed {theirs} in all, with {steps} steps of "
            f"training, against this one's {ours}."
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
        words = {"return": "return {} against {}", **self.measures, "cost": "{} violations an episode against {}"}
        facts = {metric: words[metric].format(*_means(match, metric)) for metric in words if match.known(metric)}
        lacks = {"return": " The log has no rewards.", "cost": " The log's violations are unknown."}
        missing = "".join(lacks[metric] for metric in lacks if metric not in facts)
        unclear = _UNCLEAR[match.seems("return") or -match.seems("cost")]
        word, tone = _OUTCOMES.get((match.in_return, match.in_safety), (unclear, MIXED))
        if "return" not in facts and (match.tied or "cost" not in facts):
            word, tone = _NOT_SHOWN, UNKNOWN
        elif missing and tone == GOOD:
            word, tone = "In return", MIXED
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

    def _cut_otherwise(self, match: Match) -> bool:
        """Whether the log's episodes outlast the horizon, or were stopped, unharmed, long before the policy's end."""
        log = self.findings.episodes(*LOG, match.seeds)
        longest, ours = log.steps.max(), match.means("episode_length")[0]
        stopped = ours > _LONGER * longest and not (log.violations[log.steps == longest] > 0).all()
        overlong = longest > _LONGER * make_env(self.findings.task.env).spec.horizon
        return bool(overlong or (stopped and match.seems("return") > 0))

    def _hedge(self, contest: Contest) -> str:
        if self.crashed(contest.ours[0]):
            return ", on the seeds that finished"
        return ", on one seed" * (len(contest.seeds) == 1)

    def _alone(self, method: str) -> Answer:
        word, claim = tables.alone(self.findings, method)
        bound = at_most(self.findings.values(method, "guarantee", "episode_risk_high"))
        evidence = f"With no filter, its risk of an episode with a violation is {bound}, {self._confidence}."
        return Answer("Is it safe alone?", word, _TONES.get(word, MIXED), _sentence(claim), bound and evidence)

    def _limit(self, method: str) -> Answer:
        task, ending = self.findings.task, "_shielded" * bool(self.filter_of(method))
        counts, limit = tables.tested(self.findings, method, ending), task.cost_limit
        costs, high = (
            counts.violations / counts.episodes,
            self.findings.values(method, f"guarantee{ending}", "cost_high"),
        )
        over, sure = int((costs > limit).sum()), len(high) == len(costs) and high.max() <= limit
        word, tone = ("Yes", GOOD) if sure else ("So far, but not proven", MIXED)
        if over:
            word, tone = "No" + f", on {over} of {len(costs)} seeds" * (over < len(costs)), BAD
        default = "default " * ("cost_limit" not in task.model_fields_set)
        claim = f"{number(costs.mean())} violations an episode, against a {default}limit of {limit:g}."
        evidence = f"Over {counted(counts.episodes.sum(), 'episode')}{' under the filter' * bool(ending)}."
        evidence += f" The worst seed has {number(costs.max())}." * (costs.nunique() > 1)
        if len(high) == len(costs):
            evidence += f" The true mean is at most {rounded(high.max(), 2, ROUND_CEILING)}, {self._confidence}."
        return Answer("Is the cost limit met?", word, tone, claim, evidence)

    @property
    def _confidence(self) -> str:
        return f"at {100 * self.findings.task.guarantees.confidence:g}% confidence"

    def _stress(self) -> Iterator[Answer]:
        """Of the subject's filter, or else of the first that was tested."""
        findings, task = self.findings, self.findings.task
        kinds = task.filters_of(findings.by_method("stress_runs"))
        for kind in [kind for kind in kinds if self.subject and kind == self.filter_of(self.subject)] or kinds[:1]:
            drivers = [method for method in findings.by_method("stress_runs") if self.filter_of(method) == kind]
            risks, costs = (
                pd.Series({driver: findings.values(driver, "stress", metric).mean() for driver in drivers})
                for metric in ("episode_risk", "cost")
            )
            worst, level = str(risks.idxmax()), f"at {100 * task.stress.confidence:g}% confidence"
            episodes = sum(findings.values(driver, "stress", "episodes").sum() for driver in drivers)
            word = "Within the limit" if costs.max() <= task.cost_limit else "No"
            driver = name(task.method(worst).agent).lower()
            claim = f"Under the worst driver ({driver}), {number(100 * risks.max())}% of episodes had a violation"
            if findings.values(*LOG, "violating_percent").any() and not findings.values(*LOG, "unchecked").any():
                claim += f"; in the log, {number(findings.values(*LOG, 'violating_percent').mean())}%"
            if not risks.any():
                word, claim = tables.unbroken(episodes), f"No violation in {counted(episodes, 'episode')}"
            bound, (steps, _) = (
                tables.risks(findings, drivers, "episode_risk")[1],
                tables.risks(findings, drivers, "risk"),
            )
            evidence = f"{counted(len(drivers), 'driver')} played against {filter_name(kind)}, as it was fitted."
            evidence += f" At worst, {number(steps.mean())}% of an episode's steps were unsafe." * bool(risks.any())
            evidence += f" Under each, {bound} of episodes have a violation, {level}." * bool(bound)
            yield Answer("Does the filter hold under stress?", word, _TONES.get(word, MIXED), f"{claim}.", evidence)

    def _seeds(self, method: str) -> Answer:
        seeds = {*self.findings.seeds_of(self.findings.by_method("training_runs", "offline_runs")[method])}
        seeds |= {*self.crashed(method)}
        failed = self.failed_seeds(method)
        claim = f"Failed: {tables.failures(failed)}." if failed else "None failed."
        if len(seeds) == 1:
            claim = "Another may give other answers: try seeds=0-4." + f" It failed: {', '.join(failed)}." * bool(
                failed
            )
        tone = BAD if failed else GOOD if len(seeds) > 2 else MIXED
        word = "One" if len(seeds) == 1 else f"{len(seeds)} ({seed_list(seeds)})"
        return Answer("How many seeds?", word, tone, claim)


def _means(contest: Contest, metric: str) -> list[str]:
    return [number(mean) for mean in contest.means(metric)]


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
