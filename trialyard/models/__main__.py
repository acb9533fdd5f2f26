import sys

from trialyard.models.command import main

sys.exit(main(sys.argv[1:]))
