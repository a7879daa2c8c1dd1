package relay

import (
	"net"
	"strconv"

	"github.com/cellproxy/cellproxy/internal/door/announce"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// Cluster and Sentinel clients go wherever they are told that Redis is, so they
// are told the proxy's addresses.

func (s *sender) handleCluster(req *resp.Request) error {
	var edit func(announce.Editor, *resp.Value)
	switch subcommand(req) {
	case "slots":
		edit = announce.Editor.Slots
	case "shards":
		edit = announce.Editor.Shards
	case "nodes", "replicas", "slaves":
		edit = announce.Editor.Nodes
	default:
		return s.forward(req, pendingReply{})
	}
	return s.forward(req, pendingReply{edit: ifAccepted(func(r *receiver, reply *resp.Value) {
		up, from := r.door.Upstream, r.redis.Node
		up.FoundCluster()
		portFor := func(addr string) int {
			return r.door.Ports.Of(up.ListedNode(upstream.Resolve(addr, from.Addr), from, r.session().Identity).Addr)
		}
		edit(announce.Editor{Host: r.door.hostFor(r.client), PortFor: portFor, TLS: up.Secure()}, reply)
	})})
}

// handleSentinel sends SENTINEL to the master only to keep its reply's place.
func (s *sender) handleSentinel(req *resp.Request) error {
	if s.door.Upstream.MasterName() == "" {
		return s.forward(req, pendingReply{})
	}
	answer := s.sentinelReply(req)
	return s.forward(req, pendingReply{edit: func(_ *receiver, reply *resp.Value) { *reply = answer }})
}

// sentinelReply describes a master that is the proxy, with no replicas and no
// other sentinels. It tells nothing but the address that the client has used.
func (s *sender) sentinelReply(req *resp.Request) resp.Value {
	name, host, port := s.door.Upstream.MasterName(), s.door.hostFor(s.client), "0"
	if own, ok := s.door.Ports.Main.(*net.TCPAddr); ok {
		port = strconv.Itoa(own.Port)
	}
	master := resp.Map()
	for _, text := range []string{
		"name", name, "ip", host, "port", port, "runid", "", "flags", "master", "role-reported", "master",
		"num-slaves", "0", "num-other-sentinels", "0", "quorum", "1",
	} {
		master.Items = append(master.Items, resp.Bulk(text))
	}
	args := req.Args
	switch sub := subcommand(req); {
	case sub == "masters":
		return resp.Array(master)
	case len(args) != 3 || !session.HasWord([]string{"get-master-addr-by-name", "master", "sentinels", "replicas", "slaves"}, sub):
		return resp.Error("ERR cellproxy answers only the SENTINEL commands that find a master: send others to a real sentinel")
	case args[2] != name && sub == "get-master-addr-by-name":
		return resp.Null()
	case args[2] != name:
		return resp.Error("ERR No such master with that name")
	case sub == "get-master-addr-by-name":
		return resp.Array(resp.Bulk(host), resp.Bulk(port))
	case sub == "master":
		return master
	}
	return resp.Array()
}
