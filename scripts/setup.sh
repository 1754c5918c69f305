# shellcheck shell=bash
# Sourced by the other scripts: moves to the repository's root, and installs what is missing.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
TARGET=${CARGO_TARGET_DIR:-$PWD/target}
export TARGET

# Nothing that these scripts start may reach a real AWS account.
unset AWS_PROFILE AWS_SESSION_TOKEN
export AWS_ACCESS_KEY_ID=test AWS_SECRET_ACCESS_KEY=test AWS_REGION=us-east-1 AWS_DEFAULT_REGION=us-east-1 \
  AWS_CONFIG_FILE=/dev/null AWS_SHARED_CREDENTIALS_FILE=/dev/null AWS_EC2_METADATA_DISABLED=true \
  AWS_ENDPOINT_URL=http://127.0.0.1:9 PROJ_NETWORK=OFF

# Installs those of these Debian packages that are absent.
need_packages() {
  if ! command -v apt-get >/dev/null; then
    echo "This is not Debian. If a step fails, install your system's equivalent of: $*" >&2
    return
  fi
  local package missing=() root=()
  for package in "$@"; do
    [[ $(dpkg-query -W -f '${Status}' "$package" 2>/dev/null) == "install ok installed" ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  ((EUID == 0)) || root=(sudo)
  echo "Installing ${missing[*]}" >&2
  "${root[@]}" apt-get update -qq
  "${root[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${missing[@]}" >&2
}

# Installs Python packages into .tools/python.
need_python() {
  if [[ ! -x .tools/python/bin/pip ]]; then
    need_packages python3-venv
    python3 -m venv .tools/python
  fi
  .tools/python/bin/pip install --quiet --disable-pip-version-check "$@"
}

need_packages build-essential ca-certificates pkg-config libgdal-dev
