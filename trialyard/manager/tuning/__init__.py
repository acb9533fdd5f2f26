"""What is particular to running a search: its budget, and which worker gets which trial."""
