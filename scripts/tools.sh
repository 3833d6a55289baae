# shellcheck shell=bash
# Sourced by the other scripts: finds the programs that they need, and installs
# the missing ones through micromamba or apt where it can.

# PostgreSQL does not run as root, so root's tools go where others can read them.
if [ "$(id -u)" = 0 ]; then
  tools=${MAYFLY_TOOLS:-/var/cache/mayfly-tools}
else
  tools=${MAYFLY_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/mayfly-tools}
fi

extend_path() {
  local dir
  for dir in /usr/local/sbin /usr/sbin /usr/lib/postgresql/*/bin "$tools"/*/bin; do
    case ":$PATH:" in
      *":$dir:"*) ;;
      *) [ ! -d "$dir" ] || PATH=$PATH:$dir ;;
    esac
  done
  export PATH
}

have() { command -v "$1" >/dev/null; }

# provide PROGRAM CONDA_PACKAGE DEBIAN_PACKAGE succeeds if PROGRAM is on PATH
# afterwards. A package named "-" does not exist.
provide() {
  extend_path
  have "$1" && return
  if [ "$2" != - ] && have micromamba; then
    echo "Installing $2 from conda-forge into $tools" >&2
    micromamba create -q -y -p "$tools/$1" --override-channels -c conda-forge "$2" >&2 || rm -rf "${tools:?}/$1"
    extend_path
    have "$1" && return
  fi
  if [ "$3" != - ] && have apt-get && [ "$(id -u)" = 0 ]; then
    echo "Installing $3 with apt" >&2
    { apt-get update -qq && DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "$3"; } >&2 || true
    extend_path
  fi
  have "$1"
}

# provide_sshd also gives an sshd that runs as root the account and the folder
# in which it drops its privileges. Debian's package would; conda-forge's does not.
provide_sshd() {
  provide sshd openssh openssh-server || return
  if [ "$(id -u)" = 0 ]; then
    id sshd >/dev/null 2>&1 || useradd --system --home-dir /var/empty --shell /usr/sbin/nologin sshd
    mkdir -p /var/empty /run/sshd
  fi
}

# provide_worker installs TypeScript and Cloudflare's runtime for the example Worker.
provide_worker() {
  provide npm nodejs npm || return
  [ examples/worker/node_modules/.package-lock.json -nt examples/worker/package-lock.json ] ||
    npm ci --prefix examples/worker --ignore-scripts --no-audit --no-fund >&2
}

extend_path
