"""What is particular to running a suite: the order of its runs, and who may share a machine."""
