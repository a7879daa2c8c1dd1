#!/bin/sh
# Usage: unpack.sh PACKAGE...
#
# Puts the program of each of these Debian packages into bin/, unless it is at hand.
# They are servers, and installing them would also start them.
set -eu
cd "$(dirname "$0")/.."

missing=
for package; do
	PATH="$PWD/bin:$PATH:/usr/sbin" command -v "$package" >/dev/null || missing="$missing $package"
done
[ -n "$missing" ] || exit 0
if ! command -v apt-get >/dev/null; then
	echo "There is no apt here. Make sure that these are installed:$missing" >&2
	exit
fi

echo "Unpacking$missing"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# With lists of its own, apt needs no root.
mkdir -p bin "$scratch/lists/partial"
apt="apt-get -qq -o Dir::State::Lists=$scratch/lists -o Dir::Cache=$scratch -o APT::Sandbox::User=$(id -un)"
# Another source may be out of reach; the download below fails if Debian's is.
$apt -o Acquire::Retries=0 update || true
for package in $missing; do
	(cd "$scratch" && $apt download "$package" && dpkg-deb -x "$package"_*.deb "$package")
	cp "$scratch/$package"/usr/*bin/"$package" bin/
done
