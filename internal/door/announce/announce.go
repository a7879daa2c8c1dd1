// Package announce edits the replies in which a cluster names its nodes. Clients go
// wherever they are told that Redis is, so they are told the proxy's addresses.
package announce

import (
	"cmp"
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/resp"
)

// An Editor edits replies for one client.
type Editor struct {
	// Host is the proxy's.
	Host string
	// PortFor returns the proxy's port for a node's host:port as Redis wrote it, or 0.
	PortFor func(addr string) int
	// TLS says that the proxy reaches the nodes on their TLS ports.
	TLS bool
}

func (e Editor) proxyFor(nodeHost, nodePort string) (host, port string, ok bool) {
	if nodePort == "" || nodePort == "0" {
		return "", "", false
	}
	number := e.PortFor(nodeHost + ":" + nodePort)
	return e.Host, strconv.Itoa(number), number != 0
}

// joined is proxyFor for host:port, which Redis writes without brackets.
func (e Editor) joined(addr string) string {
	if colon := strings.LastIndexByte(addr, ':'); colon >= 0 {
		if host, port, ok := e.proxyFor(addr[:colon], addr[colon+1:]); ok {
			return host + ":" + port
		}
	}
	return addr
}

// Slots edits the reply to CLUSTER SLOTS.
func (e Editor) Slots(reply *resp.Value) {
	for _, span := range reply.Items {
		for _, node := range span.Items[min(len(span.Items), 2):] {
			if len(node.Items) < 2 {
				continue
			}
			// The first field is the endpoint that the cluster prefers.
			if host, port, ok := e.proxyFor(node.Items[0].Text, node.Items[1].Text); ok {
				node.Items[0], node.Items[1].Text = resp.Bulk(host), port
				if len(node.Items) > 3 {
					node.Items[3].Items = nil // the node's other names
				}
			}
		}
	}
}

// Shards edits the reply to CLUSTER SHARDS.
func (e Editor) Shards(reply *resp.Value) {
	for _, shard := range reply.Items {
		if nodes := shard.Field("nodes"); nodes != nil {
			for i := range nodes.Items {
				e.shardNode(&nodes.Items[i])
			}
		}
	}
}

func (e Editor) shardNode(node *resp.Value) {
	ip, plain, secure := node.Field("ip"), node.Field("port"), node.Field("tls-port")
	dialled := plain
	if secure != nil && (plain == nil || e.TLS) {
		dialled = secure
	}
	if ip == nil || dialled == nil {
		return
	}
	host, port, ok := e.proxyFor(cmp.Or(node.Field("endpoint"), ip).Text, dialled.Text)
	if !ok {
		return
	}
	for field, text := range map[string]string{"ip": host, "endpoint": host, "hostname": host, "port": port, "tls-port": port} {
		if v := node.Field(field); v != nil && v.Text != "" {
			v.Text = text
		}
	}
	if plain == nil {
		node.Items = append(node.Items, resp.Bulk("port"), *dialled)
	}
}

// Nodes edits the reply to CLUSTER NODES or REPLICAS: lines of the form "id ip:port@bus[,hostname...] flags ...".
func (e Editor) Nodes(reply *resp.Value) {
	for i := range reply.Items {
		e.Nodes(&reply.Items[i])
	}
	var text strings.Builder
	for line := range strings.Lines(reply.Text) {
		if fields := strings.SplitN(line, " ", 3); len(fields) == 3 {
			addr, bus, _ := strings.Cut(fields[1], "@")
			bus, _, _ = strings.Cut(bus, ",")
			line = fields[0] + " " + e.joined(addr) + "@" + bus + " " + fields[2]
		}
		text.WriteString(line)
	}
	reply.Text = text.String()
}
