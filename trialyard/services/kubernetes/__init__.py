"""Trials on Kubernetes: `service` is what all kinds of job share, and each kind has a small module."""
