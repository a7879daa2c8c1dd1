#!/bin/sh
# Usage: need.sh PACKAGE...
#
# Installs those of these Debian packages that are missing.
set -eu

if ! command -v apt-get >/dev/null; then
	echo "There is no apt here. Make sure that your system's equals of these are installed: $*" >&2
	exit
fi

missing=
for package; do
	[ "$(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null)" = installed ] || missing="$missing $package"
done
[ -n "$missing" ] || exit 0

echo "Installing$missing"
sudo=
[ "$(id -u)" = 0 ] || sudo=sudo
# Another source may be out of reach; the install below fails if Debian's is.
$sudo apt-get -qq -o Acquire::Retries=0 update || true
# shellcheck disable=SC2086 # One word a package.
$sudo env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0 \
	install --no-install-recommends $missing >/dev/null
