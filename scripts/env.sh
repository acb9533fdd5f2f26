# Sourced by the scripts beside it: use_venv FOLDER EXTRAS [PIN...] makes that virtual environment, once, and activates it.

# Packages are installed uncompiled, as most of their modules are never imported. The rest are compiled once, on use.
unset PYTHONDONTWRITEBYTECODE

find_python() {
  local name
  for name in "${PYTHON:-python3}" python3.14 python3.13 python3.12 python3.11; do
    if "$name" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then echo "$name"; return; fi
  done
  echo "Trialyard needs Python 3.11 or later. Install it, or name it in \$PYTHON." >&2
  return 1
}

use_venv() {
  local venv=$PWD/$1 extras=$2 wanted python
  shift 2
  if [ -n "${TRIALYARD_VENV:-}" ]; then  # one of your own, which has the package and the extras
    export PATH="$TRIALYARD_VENV/bin:$PATH"
    return
  fi
  wanted="$PWD $extras $(cksum <setup.cfg)"
  if [ "$(cat "$venv/installed" 2>/dev/null)" != "$wanted" ]; then
    echo "Setting up ${venv##*/} (once; it takes a minute or two)..." >&2
    python=$(find_python)
    "$python" -m venv "$venv"
    # An old pip cannot resolve Ray together with Azure's packages.
    { "$venv/bin/python" -m pip install --upgrade pip &&
      "$venv/bin/python" -m pip install --no-compile --editable ".[$extras]" "$@"; } >"$venv/install.log" 2>&1 ||
      { tail -n 30 "$venv/install.log" >&2; return 1; }
    echo "$wanted" >"$venv/installed"
  fi
  export PATH="$venv/bin:$PATH"
}

# For CI, as root on Debian.
apt_install() {
  local package missing=()
  for package; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  if [ ${#missing[@]} -gt 0 ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "${missing[@]}"
  fi
}

# For CI: every extra that a test needs. Left to itself, pip would take a CUDA build of torch, of several GB.
use_full_venv() {
  use_venv .venv-full test,lint,aml,models,ray,tensorboard,tpu,xla torch==2.13.0
}

# For CI: the genuine NNI, in an environment that does not have Trialyard.
use_nni() {
  [ -z "${TRIALYARD_TEST_NNI_PYTHON:-}" ] || return 0
  export TRIALYARD_TEST_NNI_PYTHON=$PWD/.venv-nni/bin/python
  [ ! -e .venv-nni/bin/nnictl ] || return 0
  "$(find_python)" -m venv .venv-nni
  .venv-nni/bin/python -m pip install -q --no-compile nni==3.0 'setuptools<80' 2>.venv-nni/install.log ||
    { cat .venv-nni/install.log >&2; return 1; }
}
