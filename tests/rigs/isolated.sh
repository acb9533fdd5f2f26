#!/usr/bin/env bash
# Runs a command with loopback as its only network. Whatever it starts ends with it.
exec unshare --net --uts --pid --fork --kill-child --mount-proc \
  bash -c 'hostname localhost && ip link set lo up && "$@"; exit $?' - "$@"
