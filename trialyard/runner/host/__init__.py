"""The worker's machine: its GPUs, processes, disk, mounts and time limit."""
