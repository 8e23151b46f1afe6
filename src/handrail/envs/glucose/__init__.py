"""Type 1 diabetes on the UVA/Padova model."""
