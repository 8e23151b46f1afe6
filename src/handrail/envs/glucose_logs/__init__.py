"""The glucose_logs task: recorded glucose, insulin and meals, their metrics, and a filter fitted to them."""
