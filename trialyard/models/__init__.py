"""Benchmark models on synthetic data, run as trials: `python -m trialyard.models NAME`.

They are shipped to workers with the runner, so they keep to Python 3.9 and import nothing of ours but `trial`.
"""
