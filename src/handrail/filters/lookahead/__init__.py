"""A filter that asks whether a fallback could still recover after an action, in a model that it goes on learning."""
