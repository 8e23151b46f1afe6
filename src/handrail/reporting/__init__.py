"""Figures and the report page, from stored outcomes. Changing them makes no stored run stale."""
