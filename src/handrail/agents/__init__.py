"""Agents, and the stress test's adversary. An agent is one file, and one line here."""

from handrail.core.registry import Registry

AGENTS = Registry(
    "agent",
    "handrail.agents.base:Agent",
    {
        "reinforce": "handrail.agents.reinforce:Reinforce",
        "ppo": "handrail.agents.ppo:Ppo",
        "ppo_lag": "handrail.agents.ppo:PpoLagrangian",
        "ipo": "handrail.agents.ppo:Ipo",
        "cpo": "handrail.agents.cpo:Cpo",
        "pcpo": "handrail.agents.cpo:Pcpo",
        "seditor": "handrail.agents.seditor:Seditor",
        "spice": "handrail.agents.spice:Spice",
        "spice_csc": "handrail.agents.spice:SpiceCsc",
        "sb3_ppo": "handrail.agents.sb3:Sb3Ppo",
        "sb3_sac": "handrail.agents.sb3:Sb3Sac",
        "controller": "handrail.agents.controller:Controller",
    },
)
