// Package doctor finds out whether limiting would work on a Redis, and says how
// to mend what would not. It writes only keys of its own, which expire in seconds.
package doctor

import (
	"crypto/rand"
	"fmt"

	"github.com/cellproxy/cellproxy/internal/resp"
	"github.com/cellproxy/cellproxy/internal/store/redis/upstream"
)

// An exam is the work on one connection.
type exam struct {
	redis     upstream.Inspector
	keyPrefix string
	conn      *upstream.Conn
	report    Report
}

// Examine checks the server, the Sentinel's master, or every master of the cluster.
// It waits config.Timeout for each reply, and gives a server up at its first silence.
// The error is for settings that cannot be used at all.
func Examine(config upstream.Config, keyPrefix string) (Report, error) {
	redis, err := upstream.NewInspector(config)
	if err != nil {
		return nil, err
	}
	defer redis.Close()
	e := &exam{redis: redis, keyPrefix: keyPrefix + "cellproxy:doctor:" + rand.Text()}
	addr, err := redis.First()
	if err != nil {
		e.note(failure, "sentinel", "Check master_name, the sentinels' addresses, and their password before the @.", "none names the master: %s", err)
	} else if e.connect(addr) {
		e.noteAccess(addr)
		e.checkVersion()
		e.checkRoundTrip()
		e.checkTopology()
	}
	return e.report, nil
}

// note adds a finding, unless the connection is lost and so nothing can be known.
// Its arguments may be a server's own words.
func (e *exam) note(grade grade, topic, remedy, format string, args ...any) {
	if e.lost() {
		return
	}
	for i, arg := range args {
		switch arg.(type) {
		case string, error:
			args[i] = sanitize(fmt.Sprint(arg), e.redis.Passwords())
		}
	}
	e.report = append(e.report, finding{grade, topic, fmt.Sprintf(format, args...), remedy})
}

func (e *exam) lost() bool { return e.conn == nil && e.report.Failed() }

// ask returns an error reply once the connection is lost.
func (e *exam) ask(args ...string) resp.Value {
	if e.conn != nil {
		reply, err := e.conn.Ask(args...)
		if err == nil {
			return reply
		}
		e.note(failure, "connection", "Check the network and the server's load, or raise --wait.", "no reply to %s: %s", args[0], err)
		e.conn = nil
	}
	return resp.Error("ERR the connection is lost")
}
