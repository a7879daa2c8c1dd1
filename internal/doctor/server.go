package doctor

import (
	"strings"
	"time"

	"github.com/cellproxy/cellproxy/internal/resp"
)

// info returns a section of INFO, which is empty where that is forbidden.
func (e *exam) info(section string) map[string]string {
	fields := map[string]string{}
	for line := range strings.Lines(e.ask("INFO", section).Text) {
		name, value, _ := strings.Cut(strings.TrimSpace(line), ":")
		fields[name] = value
	}
	return fields
}

func (e *exam) checkVersion() {
	fields := e.info("server")
	// The others give a redis_version too, for clients' sake.
	for _, product := range []string{"Valkey", "Dragonfly", "Kvrocks", "Redis"} {
		version := fields[strings.ToLower(product)+"_version"]
		major, _, _ := strings.Cut(version, ".")
		if number, ok := resp.ParseInt(major); ok && product == "Redis" && number < 6 {
			e.note(warning, "version", "Upgrade to Redis 6.0 or later.", "Redis %s is not supported", version)
			return
		} else if version != "" {
			e.note(good, "version", "", product+" %s", version)
			return
		}
	}
	e.note(good, "version", "", "not shown to this user")
}

func (e *exam) checkRoundTrip() {
	best := time.Hour
	for range 3 {
		start := time.Now()
		e.ask("PING") // a refusal takes as long
		best = min(best, time.Since(start).Round(time.Microsecond))
	}
	if best > 100*time.Millisecond {
		e.note(warning, "round trip", "Run the proxy nearer to Redis, or see --sync-interval and --timeout.", "%v, which each decision will take", best)
	} else {
		e.note(good, "round trip", "", "%v", best)
	}
}

func (e *exam) checkEviction() {
	fields := e.info("memory")
	switch policy := fields["maxmemory_policy"]; {
	case policy == "":
		e.note(good, "eviction", "", "not shown to this user")
	case policy == "noeviction" || fields["maxmemory"] == "0":
		e.note(good, "eviction", "", "no key is evicted")
	default:
		e.note(warning, "eviction", "Set maxmemory-policy to noeviction, or keep memory to spare.", "under %s, a full server forgets what clients have used", policy)
	}
}

func (e *exam) checkClock(key string) {
	start := time.Now()
	reply := e.ask("EVAL", "return redis.pcall('TIME')", "1", key)
	took := time.Since(start)
	if len(reply.Items) != 2 {
		e.note(warning, "TIME", "Grant +time, or keep the proxies' clocks in step.", "scripts may not use it, so each proxy's clock stands in")
		return
	}
	e.note(good, "TIME", "", "scripts use the server's clock")
	seconds, _ := resp.ParseInt(reply.Items[0].Text)
	micros, _ := resp.ParseInt(reply.Items[1].Text)
	difference := time.Unix(seconds, micros*1000).Sub(start.Add(took / 2)).Abs().Round(time.Millisecond)
	if difference > time.Second+took {
		e.note(warning, "clock", "Run NTP on both machines.", "%v from this machine's", difference)
	} else {
		e.note(good, "clock", "", "%v from this machine's", difference)
	}
}
