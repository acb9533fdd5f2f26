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

# The last value that pip's configuration or environment gives a setting.
pip_setting() {
  .venv-installer/bin/python -m pip config list | sed -n "s/^[^.]*\.$1='\(.*\)'$/\1/p" | tail -n 1
}

# install_packages VENV ARGUMENT... uses uv, which takes a fraction of pip's time and shares files between
# environments. uv does not read pip's settings, so it is given the two usual ones. Where that is not enough, pip does it.
install_packages() {
  local venv=$1 installer=.venv-installer/bin index links
  shift
  if [ ! -x $installer/uv ]; then
    "$(find_python)" -m venv .venv-installer || return
    # An old pip cannot resolve Ray together with Azure's packages.
    $installer/python -m pip install --no-compile --upgrade pip uv || return
  fi
  index=$(pip_setting index-url)
  links=$(pip_setting find-links)
  $installer/uv pip install --python "$venv/bin/python" ${index:+--default-index "$index"} ${links:+--find-links "$links"} "$@" ||
    $installer/python -m pip --python "$venv/bin/python" install --no-compile "$@"
}

# make_venv FOLDER ARGUMENT... makes an environment with those packages, unless it has them already.
make_venv() {
  local venv=$PWD/$1 python
  shift
  [ "$(cat "$venv/installed" 2>/dev/null)" != "$*" ] || return 0
  echo "Setting up ${venv##*/} (once)..." >&2
  python=$(find_python)
  [ -x "$venv/bin/python" ] || "$python" -m venv --without-pip "$venv"
  install_packages "$venv" "$@" >"$venv/install.log" 2>&1 || { tail -n 30 "$venv/install.log" >&2; return 1; }
  echo "$*" >"$venv/installed"
}

use_venv() {
  local folder=$1 extras=$2
  shift 2
  if [ -n "${TRIALYARD_VENV:-}" ]; then  # one of your own, which has the package and the extras
    export PATH="$TRIALYARD_VENV/bin:$PATH"
    return
  fi
  if [ setup.cfg -nt "$folder/installed" ]; then rm -f "$folder/installed"; fi  # the dependencies may have changed
  make_venv "$folder" pip --editable "${PWD}[$extras]" "$@"
  export PATH="$PWD/$folder/bin:$PATH"
}

# The tests start thousands of Python processes. In this mode of editable install, none of them loads an import hook.
use_test_venv() {
  use_venv .venv test,lint -C editable_mode=compat
}

# For CI, as root on Debian. Stages run side by side, and apt serves one at a time.
apt_install() {
  local package missing=()
  for package; do
    dpkg-query -W -f '${Status}' "$package" 2>/dev/null | grep -q 'ok installed' || missing+=("$package")
  done
  [ ${#missing[@]} -gt 0 ] || return 0
  DEBIAN_FRONTEND=noninteractive flock --close /run/lock/trialyard-apt \
    sh -c 'apt-get update -qq && apt-get install -y -qq --no-install-recommends "$@"' - "${missing[@]}"
}

# For CI: every extra that a test needs. Without the pin, torch would be a CUDA build of several GB.
use_full_venv() {
  use_venv .venv-full test,test-frameworks,lint,aml,models,ray,tensorboard,tpu,xla torch==2.13.0 -C editable_mode=compat
}

# For CI: the genuine NNI, in an environment that does not have Trialyard.
use_nni() {
  [ -z "${TRIALYARD_TEST_NNI_PYTHON:-}" ] || return 0
  make_venv .venv-nni nni==3.0 'setuptools<80'
  export TRIALYARD_TEST_NNI_PYTHON=$PWD/.venv-nni/bin/python
}
