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

# Fetches the web page's libraries from npm, for the build to embed. The page then needs no internet.
need_page_libraries() {
  local folder=server/page/vendor path scratch archive
  while read -r path _; do
    [[ -f $folder/$path ]] && continue
    command -v npm >/dev/null || need_packages npm </dev/null
    scratch=$(mktemp -d)
    archive=$(npm pack --silent --no-update-notifier --pack-destination "$scratch" "${path%%/*}" </dev/null)
    tar -xzf "$scratch/$archive" -C "$scratch" --touch --no-same-owner "package/${path#*/}"
    mkdir -p "$(dirname "$folder/$path")"
    mv "$scratch/package/${path#*/}" "$folder/$path.part"
    mv "$folder/$path.part" "$folder/$path"
    rm -r "$scratch"
  done <"$folder/files.txt"
}

# Installs the tools that build, check and test the web page.
need_page_tools() {
  command -v npm >/dev/null || need_packages npm
  [[ server/page/node_modules/.package-lock.json -nt server/page/package-lock.json ]] ||
    npm --prefix server/page ci --silent --no-audit --no-fund --no-update-notifier --ignore-scripts
}

need_packages build-essential ca-certificates pkg-config libgdal-dev
