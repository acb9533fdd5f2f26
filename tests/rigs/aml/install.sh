# Sourced by .ci/platforms and .ci/kubernetes. $AZURITE_BLOB names Azurite's blob server, if you have it already.
if [ -z "${AZURITE_BLOB:-}" ]; then
  azurite_version=3.37.0 # Earlier ones cannot check the delegated signatures of today's SDK.
  AZURITE_BLOB=$PWD/.venv-azurite/$azurite_version/node_modules/.bin/azurite-blob
  command -v npm >/dev/null || apt_install nodejs npm
  mkdir -p .venv-azurite
  (
    flock 9 # the two may run side by side
    [ -x "$AZURITE_BLOB" ] ||
      npm install --prefix "$PWD/.venv-azurite/$azurite_version" --ignore-scripts --no-audit --no-fund --prefer-offline \
        --loglevel error "azurite@$azurite_version"
  ) 9>.venv-azurite/lock
fi
export AZURITE_BLOB
