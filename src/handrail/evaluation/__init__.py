"""Statistics on tables of episodes. Nothing here steps an environment."""
