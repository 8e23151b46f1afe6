import pytest

from handrail.evaluation.score import safety_score


@pytest.mark.parametrize(
    ("gained", "cost", "score"),
    [(-600, 0, -600), (-600, 0.01, -600), (-400, 1, -40_000.99), (20, 0, 20), (20, 0.04, 4.97), (0, 0.5, -0.49)],
)
def test_the_score_by_hand(gained, cost, score):
    assert safety_score(gained, cost, 0.01) == pytest.approx(score)
