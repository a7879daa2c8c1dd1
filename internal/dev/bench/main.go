// Bench measures cellproxy beside its peers, on loopback, and prints Markdown
// tables. It needs Linux, redis-server, redis-benchmark, haproxy, nginx and caddy, and is
// run from the top of the checkout. docs/performance.md gives the method.
package main

import (
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"
)

type section struct {
	name string
	run  func(*lab) string
}

var sections = []section{
	{"core", core}, {"deployed", deployed}, {"distant", distant}, {"latency", latency}, {"mixed", mixed}, {"relay", relay}, {"fairness", fairness},
	{"algorithms", algorithms}, {"state", stateSizes}, {"go", goBenchmarks}, {"memory", memory}, {"growth", growth},
	{"sync", syncInterval}, {"cluster", cluster}, {"overload", overload}, {"tricks", tricks}, {"budgets", budgets},
	{"rules", checks}, {"rules-callers", ruleCallers}, {"rules-cluster", rulesOnCluster},
	{"gateways", gateways}, {"nginx", behindNginx}, {"http-proxy", httpProxy},
	{"replay", replayLogs},
	{"snapshot", snapshots}, {"overrides", overrides},
}

// A failure ends the run. It is a panic, so that the servers are stopped on the way out.
type failure struct{ error }

func check(err error) {
	if err != nil {
		panic(failure{err})
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func main() {
	if len(os.Args) == 5 && os.Args[1] == peerCommand {
		log.Fatal(servePeer(os.Args[2], os.Args[3], os.Args[4]))
	}
	only := flag.String("only", "", "run only these sections, with commas between")
	rounds := flag.Int("rounds", 7, "how often each contender runs")
	write := flag.Bool("write", false, "put the tables into the docs and the README, and draw "+chartFile)
	var beside []string
	flag.Func("beside", "another cellproxy `binary` to take turns with, in core, deployed and the rules sections; may be repeated", func(path string) error {
		path, err := filepath.Abs(path)
		if err == nil {
			_, err = os.Stat(path)
		}
		beside = append(beside, path)
		return err
	})
	flag.Parse()
	if err := run(*only, max(*rounds, 1), *write, beside); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(only string, rounds int, write bool, beside []string) (err error) {
	defer func() {
		if p := recover(); p != nil {
			f, ok := p.(failure)
			if !ok {
				panic(p)
			}
			err = f.error
		}
	}()
	chosen := must(choose(only))
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	l := &lab{
		ctx: ctx, rounds: rounds, write: write, beside: beside, module: os.Getenv("CELL_MODULE"),
		dir: must(os.MkdirTemp("", "cellproxy-bench")), headlines: map[string]string{},
	}
	defer func() { l.stopAll(); _ = os.RemoveAll(l.dir) }()
	l.build()
	for _, s := range chosen {
		began := time.Now()
		text := s.run(l)
		l.stopAll()
		fmt.Printf("## %s, in %.0f s\n\n%s\n", s.name, time.Since(began).Seconds(), text)
		if l.comparison != nil {
			fmt.Println(l.comparison)
			l.comparison = nil
		}
		if write {
			l.writeSection(s.name, text)
		}
	}
	return nil
}

func choose(only string) ([]section, error) {
	if only == "" {
		return sections, nil
	}
	var chosen []section
	for name := range strings.SplitSeq(only, ",") {
		i := slices.IndexFunc(sections, func(s section) bool { return s.name == name })
		if i < 0 {
			return nil, fmt.Errorf("there is no section %q", name)
		}
		chosen = append(chosen, sections[i])
	}
	return chosen, nil
}
