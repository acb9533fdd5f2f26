# Sourced by .ci/platforms and .ci/kubernetes. $AZURITE_BLOB names Azurite's blob server, if you have it already.
if [ -z "${AZURITE_BLOB:-}" ]; then
  AZURITE_BLOB=$PWD/.venv-azurite/node_modules/.bin/azurite-blob
  command -v npm >/dev/null || apt_install nodejs npm
  mkdir -p .venv-azurite
  (
    flock 9 # the two may run side by side
    [ -x "$AZURITE_BLOB" ] ||
      npm install --prefix "$PWD/.venv-azurite" --ignore-scripts --no-audit --no-fund --prefer-offline --loglevel error azurite@3.35.0
  ) 9>.venv-azurite/lock
fi
export AZURITE_BLOB
