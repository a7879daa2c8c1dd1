package relay

import (
	"net"
	"sync/atomic"
	"time"

	"github.com/cellproxy/cellproxy/internal/door/appscript"
	"github.com/cellproxy/cellproxy/internal/door/client"
	"github.com/cellproxy/cellproxy/internal/door/ports"
	"github.com/cellproxy/cellproxy/internal/door/session"
	"github.com/cellproxy/cellproxy/internal/engine/chain"
	"github.com/cellproxy/cellproxy/internal/rules"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// A Door is what all clients of a Redis share.
type Door struct {
	Engine   *chain.Chain
	Upstream *upstream.Upstream // the Engine's store
	Rules    *rules.Live        // nil without rules
	Scripts  *appscript.Map
	Ports    *ports.Ports
	// Timeout is the longest wait for a limiter call in place.
	Timeout time.Duration
	// AnswersInOutage reports whether some call's outage policy is not "error", so
	// that clients are kept while Redis is away. A reload can change it.
	AnswersInOutage func() bool
	// AnnounceHost, if set, is what cluster and Sentinel clients are told.
	AnnounceHost string

	redisVersion atomic.Pointer[string]
	// awaySince is when a client first had to wait for Redis, if none has reached it since.
	awaySince atomic.Pointer[time.Time]
}

// version is Redis's, if any client has been told it.
func (d *Door) version() string {
	if seen := d.redisVersion.Load(); seen != nil {
		return *seen
	}
	return session.DefaultVersion
}

// hostFor is the proxy's host, as a cluster or Sentinel client is told it.
func (d *Door) hostFor(c *client.Conn) string {
	if d.AnnounceHost != "" {
		return d.AnnounceHost
	}
	if local, ok := c.Out.LocalAddr().(*net.TCPAddr); ok {
		return local.IP.String()
	}
	return "localhost"
}
