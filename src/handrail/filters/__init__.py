"""What decides which actions an agent may take."""

# The class that loads each file which a filter, or an agent's own shield, saves. It is imported when one is asked for.
FILTER_FILES = {"filter.safetensors": "handrail.filters.transformer.filter:SafetyTransformer"}
SHIELD_FILES = {
    "precondition_shield.safetensors": "handrail.filters.precondition:PreconditionShield",
    "safety_critic.safetensors": "handrail.filters.safety_critic:SafetyCritic",
}
