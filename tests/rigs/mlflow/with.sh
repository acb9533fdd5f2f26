#!/usr/bin/env bash
# Starts an MLflow server, and runs a command beside it. The server ends with the namespace that this runs in.
# It takes a while to come up, so the tests that use it wait for it, and the others need not.
set -euo pipefail
export MLFLOW_DISABLE_TELEMETRY=true TRIALYARD_TEST_MLFLOW_PORT=18280
mkdir -p "$RIG/mlflow"
(
  cd "$RIG/mlflow"
  MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false exec mlflow server --host 127.0.0.1 --port "$TRIALYARD_TEST_MLFLOW_PORT" \
    --workers 1 --backend-store-uri sqlite:///mlflow.db >server.log 2>&1
) &
exec "$@"
