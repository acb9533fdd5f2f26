import sys

from trialyard.cli.main import main

sys.exit(main())
