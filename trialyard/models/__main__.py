import gc
import sys

from trialyard.models.command import main

code = main(sys.argv[1:])
gc.freeze()  # Otherwise all of the framework's objects would be searched once more on the way out.
sys.exit(code)
