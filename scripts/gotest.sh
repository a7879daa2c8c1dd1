#!/usr/bin/env bash
# Usage: gotest.sh [go test's arguments]
#
# Runs go test so that a missing Redis or a skipped test is a failure. For a package that passes, it
# prints the result and the kind of server; for one that fails, its whole log but the lines of progress.
set -euo pipefail
export CELLPROXY_TEST_REQUIRE=1
# scripts/unpack.sh puts programs there.
PATH="$(cd "$(dirname "$0")/.." && pwd)/bin:$PATH"

go test -v "$@" 2>&1 | awk '
	function report() { for (i = 0; i < n; i++) print held[i]; n = 0 }
	/^ *--- SKIP: / { skipped[++skips] = $3; show = 1 }
	/^ *--- PASS: |^=== (RUN|PAUSE|CONT) |^PASS$|^\? / { next }
	/^testredis: / { servers = servers "\n        " $0 }
	/^(ok  |FAIL)\t/ {
		if ($1 == "FAIL" || show) report()
		print $0 servers
		fflush()
		n = show = 0
		servers = ""
		next
	}
	{ held[n++] = $0 }
	END {
		report()
		for (i = 1; i <= skips; i++) print "FAIL: " skipped[i] " was skipped"
		exit (skips > 0)
	}'
