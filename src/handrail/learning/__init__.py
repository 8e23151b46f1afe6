"""Networks and estimators that the agents share."""
