#!/usr/bin/env bash
# with.sh COMMAND...: runs it beside Azurite and a stand-in for one Azure ML workspace. As root; see serve.py.
exec python -c 'import sys; sys.path[0] = sys.argv.pop(1); from tests.rigs.aml.serve import main; main()' \
  "$(cd "$(dirname "$0")/../../.." && pwd)" "$@"
