"""How a run and its results look from Python: in a terminal, in a notebook, as tables and as figures."""
