from hypothesis.internal.conjecture import providers

# Hypothesis also draws the constants of whichever modules are loaded. Then the examples would depend on which other
# tests have run, and every run would begin by parsing the whole tree.
if hasattr(providers, "_local_constants"):
    providers._get_local_constants = lambda: providers._local_constants
