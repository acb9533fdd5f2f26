"""Makes experiments of ours out of earlier trials: NNI's experiments, Optuna's studies, and CSV files."""
