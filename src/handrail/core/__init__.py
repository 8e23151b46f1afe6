"""What everything else builds on: the interfaces, the rollout and the ledger. No torch."""
