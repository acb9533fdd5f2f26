#!/usr/bin/env bash
# start.sh PORT FLAGS... starts a head on the ports from PORT, with its files in $RAY_TMPDIR.
# Only for a namespace that has loopback as its only network.
export HOME=$TRIALYARD_TEST_RAY/home RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0
export RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER=0  # or Ray finds its own address by way of a public one
# The resources are only claimed, so no worker is to be started in advance, and none killed for a busy machine.
export RAY_enable_worker_prestart=0 RAY_prestart_worker_first_driver=0 RAY_memory_monitor_refresh_ms=0
export RAY_health_check_timeout_ms=120000 RAY_worker_register_timeout_seconds=600 RAY_agent_register_timeout_ms=600000
export RAY_worker_niceness=0  # or actors and their trials starve on a busy machine
export RAY_CLIENT_SERVER_CHECK_CHANNEL_TIMEOUT_S=300
export RAY_raylet_start_wait_time_s=300 RAY_enable_metrics_collection=0 RAY_task_events_report_interval_ms=0
export GRPC_ENABLE_FORK_SUPPORT=0  # or the process that Ray Client forks for a connection now and then fails to start
unset PYTHONPATH RAY_ADDRESS RAY_AUTH_TOKEN RAY_AUTH_TOKEN_PATH CUDA_VISIBLE_DEVICES
cd /
port=$1
shift
# The node aborts unless it learns its agents' ports within seconds, which a busy machine misses. So all are fixed,
# and the one that it reads from a file all the same is put there in advance.
(
  until noted=$(compgen -G "$RAY_TMPDIR/ray/session_latest/gcs_server_port_*[0-9a-f]"); do sleep 0.1; done
  printf %s $((port + 2)) >"${noted/gcs_server_port/dashboard_agent_listen_port}"
) &
exec "$TRIALYARD_TEST_RAY/python/bin/python" -m ray.scripts.scripts start --head --node-ip-address 127.0.0.1 \
  --port "$port" --ray-client-server-port $((port + 1)) --dashboard-agent-listen-port $((port + 2)) \
  --dashboard-agent-grpc-port $((port + 3)) --runtime-env-agent-port $((port + 4)) --metrics-export-port $((port + 5)) \
  --min-worker-port 0 --max-worker-port 0 --object-store-memory 100000000 \
  --include-dashboard false --include-log-monitor false --no-monitor --disable-usage-stats "$@"
