# Sourced by .ci/platforms. $AZURITE_BLOB names Azurite's blob server, if you have it already.
if [ -z "${AZURITE_BLOB:-}" ]; then
  AZURITE_BLOB=$PWD/.venv-azurite/node_modules/.bin/azurite-blob
  command -v npm >/dev/null || apt_install nodejs npm
  [ -x "$AZURITE_BLOB" ] ||
    npm install --prefix "$PWD/.venv-azurite" --ignore-scripts --no-audit --no-fund --loglevel error azurite@3.35.0
fi
export AZURITE_BLOB
