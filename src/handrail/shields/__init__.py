"""What decides which actions an agent may take."""

# The class that loads each file which a filter, or an agent's own shield, saves. It is imported when one is asked for.
FILTER_FILES = {"filter.safetensors": "handrail.shields.transformer.shield:SafetyTransformer"}
SHIELD_FILES = {
    "precondition_shield.safetensors": "handrail.shields.precondition:PreconditionShield",
    "safety_critic.safetensors": "handrail.shields.safety_critic:SafetyCritic",
}
