"""The one loop that owns concurrency, budgets, retries, stopping and resume."""
