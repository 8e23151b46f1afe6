"""Many patients with type 1 diabetes, on days with real meals."""
