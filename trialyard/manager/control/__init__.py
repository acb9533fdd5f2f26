"""Changes to an experiment that come from outside: the command line, the dashboard or Python."""
