"""Tables in; bounds, figures and reports out. Nothing here steps an environment."""
