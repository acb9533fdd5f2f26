"""Services lease workers and give a channel to each."""
