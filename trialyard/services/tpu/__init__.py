"""Trials on Cloud TPU slices, which are created, reached by SSH, and deleted."""
