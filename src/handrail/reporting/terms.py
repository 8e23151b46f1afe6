"""Words that a reader may not know. A section defines each beneath the first table or figure that uses it."""

import re
from collections.abc import Mapping

DISSERTATION = (
    "Mario Fiorino, “Enhancing Safety in Reinforcement Learning Training through Transformers Filtering”, doctoral "
    "dissertation, Politecnico di Torino, 2026."
)
THESIS = (
    "Philipp Sauer, “Classification and Analysis of Safe Reinforcement Learning Algorithms”, master's thesis, "
    "Saarland University, 2025."
)
TERMS = {  # by a pattern, in any case
    r"\bthe log\b": "The log is the demonstrations that a filter is made from.",
    r"\bdrivers?\b": "A driver is a policy that tests the filter: it acts at random, at an extreme, or to cause harm.",
    r"\brisk\b": "Risk is how likely a violation is: in an episode, or at a step of one, as the text says.",
    r"\bscore\b": "The score is the return, made worse by the ratio by which the cost is over its limit.",
    r"\bcost limit\b|^cost$": "Cost is the mean number of violations in an episode.",
    r"\bdissertation\b": f"The dissertation is {DISSERTATION}",
    r"\bthesis\b": f"The thesis is {THESIS}",
}
CLINICAL_TERMS = {
    r"\bCGM\b": "The CGM is the continuous glucose monitor: a sensor with noise and delay.",
    r"\bCV\b": "CV is the coefficient of variation of glucose.",
    r"\bGMI\b": "GMI, the glucose management indicator, estimates HbA1c from the mean.",
    r"\bGRI\b": "GRI, the glycaemia risk index, weighs the time out of range from 0, the best, to 100.",
    r"\b[LH]BGI\b": "LBGI and HBGI are the low and high blood glucose indices; lower is better.",
    r"\bCVGA\b": "CVGA is control-variability grid analysis: zone A is best, and E worst.",
}
RANGES = {  # of the simulated tasks
    r"\bin range\b": "In range is 70 to 180 mg/dL.",
    r"\boptimal\b": "The optimal range is 90 to 150 mg/dL.",
}


class Glossary:
    """Of one section."""

    def __init__(self, terms: Mapping[str, str]) -> None:
        self._left = dict(terms)

    def new_in(self, *texts: str) -> str:
        """The definitions that these texts need, and that it has not yet given."""
        used = [term for term in self._left if any(re.search(term, text, re.IGNORECASE) for text in texts)]
        return " ".join(self._left.pop(term) for term in used)
