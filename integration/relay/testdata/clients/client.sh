set -eu
host=$1 port=$2
throttle="CL.THROTTLE cli 4 1 3600"

cli() { redis-cli -h "$host" -p "$port" "$@"; }
show() { tail -n 5 | head -n 3 | paste -s -d ' ' -; }

cli MODULE LIST | grep -x redis-cell
cli $throttle | show
printf 'PING\n%s\n' "$throttle" | cli -3 | show
printf 'MULTI\nPING\n%s\nEXEC\n' "$throttle" | cli | show
cli $throttle x | head -n 1
printf '%s\r\n' "$throttle" | cli --pipe | grep -q 'errors: 0, replies: 1'
cli DEL cli
if [ $# -gt 2 ]; then
	cli EVALSHA "$(cli SCRIPT LOAD "$3")" 1 cli 3600 | show
fi
