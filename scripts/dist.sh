#!/usr/bin/env bash
# Usage: [VERSION=v1.2.3] [PLATFORMS="linux/amd64 ..."] dist.sh
#
# Replaces dist/ with an archive for each platform, and their checksums. The version is git's by default.
set -euo pipefail
cd "$(dirname "$0")/.."

module=$(go list -m)
version=${VERSION:-$(git describe --tags --always --dirty 2>/dev/null || true)}
if [[ ! $version =~ ^[0-9A-Za-z][0-9A-Za-z.+_-]*$ ]]; then
	echo "dist.sh: '$version' cannot name an archive: set VERSION to letters, digits and .+_-" >&2
	exit 1
fi

# The binary holds these modules' code, so their terms travel with it.
copy_licences() {
	{
		echo "go $(go env GOROOT)"
		go list -deps -f '{{with .Module}}{{if not .Main}}{{.Path}} {{.Dir}}{{end}}{{end}}' ./cmd/cellproxy
	} | sort -u | while read -r path dir; do
		for file in "$dir"/{LICENSE,COPYING,NOTICE}*; do
			[ -f "$file" ] || continue
			mkdir -p "$1/$path"
			cat "$file" >"$1/$path/${file##*/}"
		done
	done
}

# The builder's own user and file attributes stay out of the archives.
case $(tar --version) in
*GNU*) owner=(--owner=0 --group=0) ;;
*) owner=(--uid=0 --gid=0 --no-xattrs) ;;
esac
export COPYFILE_DISABLE=1 CGO_ENABLED=0
umask 022

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
mkdir "$work/dist"
for platform in ${PLATFORMS:-linux/amd64 linux/arm64 darwin/amd64 darwin/arm64}; do
	export GOOS=${platform%/*} GOARCH=${platform#*/}
	name=cellproxy_${version}_${GOOS}_$GOARCH
	mkdir -p "$work/$name/lua"
	go build -trimpath -ldflags "-s -w -X $module/internal/version.stamped=$version" -o "$work/$name/cellproxy" ./cmd/cellproxy
	cp LICENSE "$work/$name"
	cp lua/*.lua "$work/$name/lua"
	copy_licences "$work/$name/third-party"
	tar -czf "$work/dist/$name.tar.gz" "${owner[@]}" --numeric-owner -C "$work" "$name"
done

sum=(sha256sum)
command -v sha256sum >/dev/null || sum=(shasum -a 256)
(cd "$work/dist" && "${sum[@]}" -- *.tar.gz >SHA256SUMS)
rm -rf dist
mv "$work/dist" dist
ls -1 dist/*
