#!/usr/bin/env bash
# Starts a Ray head, and runs a command beside it. The head ends with the namespace that this runs in.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
export TRIALYARD_TEST_RAY=$RIG/ray
mkdir -p "$TRIALYARD_TEST_RAY/home/.ray"
(
  cd "$TRIALYARD_TEST_RAY"
  # The cluster's Python has Ray and no Trialyard: a .pth file does not bring in those of the folder that it names.
  python -m venv --without-pip python
  python -c 'import importlib.util as u, os; print(os.path.dirname(os.path.dirname(u.find_spec("ray").origin)))' \
    >"$(echo python/lib/python*/site-packages)/ray.pth"
  if python/bin/python -c 'import trialyard' 2>/dev/null; then echo "The cluster has Trialyard." >&2; exit 1; fi
  # Without this file the dashboard asks three clouds' metadata services where it runs.
  echo 'provider: {type: local}' >home/ray_bootstrap_config.yaml
  openssl rand -hex 32 >home/.ray/auth_token
  RAY_TMPDIR=$PWD "$here/start.sh" 18260 \
    --num-cpus 64 --num-gpus 8 --memory $((64 << 30)) --resources '{"licence": 16}' >head.log 2>&1 ||
    { cat head.log >&2; exit 1; }
)
exec "$@"
