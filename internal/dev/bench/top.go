package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// topCost compares the product with a build of it that keeps no denied keys.
func topCost(l *lab) string {
	without := l.buildWithoutTop()
	t := newTable("The proxy's CPU per call, pipeline 16", "With `CL.TOP`", "Without", "Ratio")
	for _, store := range []string{"on Redis", "embedded"} {
		pair := []contender{l.startBuild(filepath.Join(l.dir, "cellproxy"), store), l.startBuild(without, store)}
		for _, ld := range []load{
			{title: "Allowed calls", keys: 10_000, args: "1000000 1000000 3600"},
			{title: "Denials of one key", keys: 1, args: "-1 1 3600"},
			{title: "Denials of a million keys", keys: 1_000_000, args: "-1 1 3600"},
		} {
			ld.calls, ld.conns, ld.pipeline = 500_000, pipelined.conns, pipelined.pipeline
			all := l.alternate(pair, func(c contender) sample {
				return l.measure(c, ld.calls, func() sample { return l.benchmark(c, ld) })
			})
			t.row(ld.title+", "+store, all[0].of(proxyCPU).micros(), all[1].of(proxyCPU).micros(), all[0].over(all[1], proxyCPU).ratio())
		}
		for i, c := range pair {
			if keys := must(c.front.client.Do(l.ctx, "CL.TOP").Slice()); (len(keys) > 0) != (i == 0) {
				check(fmt.Errorf("%s lists %d keys", c.name, len(keys)))
			}
		}
		l.stopAll()
	}
	return t.String()
}

// buildWithoutTop overlays the meter with one that looks for no denials, so the product needs no switch for this.
func (l *lab) buildWithoutTop() (binary string) {
	const looks = "unrecorded = unrecorded || hasDenial(c)"
	meter := must(filepath.Abs("internal/engine/meter/meter.go"))
	before, after, found := strings.Cut(string(must(os.ReadFile(meter))), looks)
	if !found {
		check(errors.New("the meter no longer has the line " + looks))
	}
	edited, overlay := filepath.Join(l.dir, "meter.go"), filepath.Join(l.dir, "overlay.json")
	check(os.WriteFile(edited, []byte(before+after), 0o600))
	check(os.WriteFile(overlay, must(json.Marshal(map[string]map[string]string{"Replace": {meter: edited}})), 0o600))
	binary = filepath.Join(l.dir, "cellproxy-without-top")
	l.output("go", "build", "-overlay", overlay, "-o", binary, "./cmd/cellproxy")
	return binary
}

func (l *lab) startBuild(binary, store string) contender {
	addr := freeAddr()
	c, args := contender{name: filepath.Base(binary), verb: throttleVerb}, []string{"--listen", addr}
	if store != "embedded" {
		c.redis = []*server{l.redis()}
		args = append(args, "--upstream", c.redis[0].addr)
	}
	c.proxy = l.start(addr, binary, args...)
	c.front = c.proxy
	return c
}
