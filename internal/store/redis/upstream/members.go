package upstream

import (
	"cmp"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/slot"
)

// A member is a line of CLUSTER NODES.
type member struct {
	addr, alias    string
	master, myself bool
	failed         bool
	slots          [][2]int
}

func parseNodes(text, askedAddr string) (members []member) {
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) < 8 {
			continue
		}
		flags := strings.Split(fields[2], ",")
		if slices.Contains(flags, "noaddr") || slices.Contains(flags, "handshake") {
			continue
		}
		hostPort, extras, _ := strings.Cut(fields[1], "@")
		m := member{addr: Resolve(hostPort, askedAddr), master: slices.Contains(flags, "master"), myself: slices.Contains(flags, "myself")}
		m.failed = slices.Contains(flags, "fail")
		if names := strings.Split(extras, ","); len(names) > 1 && names[1] != "" {
			m.alias = names[1] + hostPort[max(strings.LastIndexByte(hostPort, ':'), 0):]
		}
		for _, field := range fields[8:] {
			first, last, _ := strings.Cut(field, "-")
			from, errFrom := strconv.Atoi(first)
			to, errTo := strconv.Atoi(cmp.Or(last, first))
			if errFrom == nil && errTo == nil && from >= 0 && to < slot.Count {
				m.slots = append(m.slots, [2]int{from, to})
			}
		}
		members = append(members, m)
	}
	slices.SortFunc(members, func(a, b member) int { return cmp.Compare(a.addr, b.addr) })
	return members
}

// Resolve makes an address to dial from Redis's host:port, which has no
// brackets, and no host where it is that of the node which was asked.
func Resolve(hostPort, askedAddr string) string {
	colon := strings.LastIndexByte(hostPort, ':')
	host, port := hostPort[:max(colon, 0)], hostPort[colon+1:]
	if host == "" || host == "?" {
		host, _, _ = net.SplitHostPort(askedAddr)
	}
	return net.JoinHostPort(host, port)
}

// namesHosts reports whether a reply to CLUSTER SLOTS gives any master by its host name.
func namesHosts(slots resp.Value, members []member) bool {
	return slices.ContainsFunc(slots.Items, func(span resp.Value) bool {
		if len(span.Items) < 3 || len(span.Items[2].Items) < 2 {
			return false
		}
		endpoint := span.Items[2].Items[0].Text + ":" + span.Items[2].Items[1].Text
		return slices.ContainsFunc(members, func(m member) bool { return m.alias == endpoint })
	})
}
