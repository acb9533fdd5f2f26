"""The files that the manager sends to each worker, so that nothing has to be installed there."""
