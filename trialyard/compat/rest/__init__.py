"""NNI's REST API and its stock web UI, for one experiment."""
