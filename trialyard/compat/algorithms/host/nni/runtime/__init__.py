"""Only what lets a module that also holds an advisor be imported."""
