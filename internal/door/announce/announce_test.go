package announce

import (
	"testing"

	"github.com/cellproxy/cellproxy/internal/resp"
)

func TestRepliesNameTheProxyInPlaceOfEachNode(t *testing.T) {
	ports := map[string]int{"10.0.0.1:7000": 6381, "10.0.0.1:7443": 6382, "fd00::1:7000": 6383, "node.example:7000": 6384}
	plain := Editor{Host: "proxy", PortFor: func(addr string) int { return ports[addr] }}
	secure := plain
	secure.TLS = true

	b := resp.Bulk
	slots := func(node ...resp.Value) resp.Value {
		return resp.Array(resp.Array(resp.Int(0), resp.Int(99), resp.Array(node...)))
	}
	shards := func(node ...resp.Value) resp.Value {
		return resp.Array(resp.Map(b("nodes"), resp.Array(resp.Map(node...))))
	}
	tests := []struct {
		name        string
		edit        func(*resp.Value)
		reply, want resp.Value
	}{
		{"a slot's node, and not its other names", plain.Slots,
			slots(b("10.0.0.1"), resp.Int(7000), b("id"), resp.Map(b("hostname"), b("node.example"))),
			slots(b("proxy"), resp.Int(6381), b("id"), resp.Map())},
		{"a node with no port at the proxy stays", plain.Slots,
			slots(b("10.0.0.9"), resp.Int(7000)), slots(b("10.0.0.9"), resp.Int(7000))},
		{"a shard's node, by the endpoint that it prefers", plain.Shards,
			shards(b("port"), resp.Int(7000), b("ip"), b("10.0.0.1"), b("endpoint"), b("node.example")),
			shards(b("port"), resp.Int(6384), b("ip"), b("proxy"), b("endpoint"), b("proxy"))},
		{"a shard's node, by the TLS port that the proxy dials", secure.Shards,
			shards(b("port"), resp.Int(7000), b("tls-port"), resp.Int(7443), b("ip"), b("10.0.0.1")),
			shards(b("port"), resp.Int(6382), b("tls-port"), resp.Int(6382), b("ip"), b("proxy"))},
		{"a node with only a TLS port gains a plain one", plain.Shards,
			shards(b("tls-port"), resp.Int(7443), b("ip"), b("10.0.0.1")),
			shards(b("tls-port"), resp.Int(6382), b("ip"), b("proxy"), b("port"), resp.Int(6382))},
		{"lines of nodes, with IPv6, a host name and no address", plain.Nodes,
			b("a fd00::1:7000@17000,node.example master - 0\nb :0@0 noaddr - 0\n"),
			b("a proxy:6383@17000 master - 0\nb :0@0 noaddr - 0\n")},
		{"a list of replicas", plain.Nodes,
			resp.Array(b("a 10.0.0.1:7000@17000 slave b 0")), resp.Array(b("a proxy:6381@17000 slave b 0"))},
	}
	for _, tt := range tests {
		tt.edit(&tt.reply)
		if got, want := string(tt.reply.Append(nil, 3)), string(tt.want.Append(nil, 3)); got != want {
			t.Errorf("%s:\n got %q\nwant %q", tt.name, got, want)
		}
	}
}
