#!/usr/bin/env python3
"""`trialyard configure`, under the name that pipelines written for NNI call."""

import sys
from pathlib import Path

if __name__ == "__main__":
    sys.path.insert(0, str(Path(__file__).resolve().parent.parent))  # works without installing the package
    from trialyard.cli.main import main

    sys.exit(main(["configure", *sys.argv[1:]]))
