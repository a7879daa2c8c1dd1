package main

import (
	"fmt"
	"os"
	"regexp"
)

const chartFile, readme = "docs/performance.svg", "README.md"

// pages have a marked place for each section's tables.
var pages = []string{"docs/performance.md", "docs/reference/limiters.md"}

// The rows of the README's table, by their first cells.
const (
	unpipelinedRow = "One proxy, 50 connections, no pipeline"
	pipelinedRow   = "One proxy, pipeline 16"
	hotKeyRow      = "One proxy, pipeline 16, one key"
	twoLimitsRow   = "One proxy, pipeline 16, a rate and a monthly quota in each call"
	sidecarsRow    = "8 sidecars, whose calls go alone"
	multiplexedRow = "A multiplexing client, GET and `CL.THROTTLE` in turn"
	clusterRow     = "A cluster, pipeline 16"
	nodeBatchRow   = "The same, with `--cluster-batch node`"
	embeddedRow    = "Embedded store, pipeline 16"
)

// headline notes a row for the README, whose ratios are to redis-cell and to no other peer.
func (l *lab) headline(title string, ours, peer series) {
	if l.module == "" {
		return
	}
	share := ours.over(peer, redisCPU).median()
	cpu := fmt.Sprintf("%.2fx", share)
	if share == 0 {
		cpu = "none"
	} else if share < 1 {
		cpu = "**" + cpu + "**"
	}
	l.headlines[title] = fmt.Sprintf("| %s | %.2fx | %s |", title, ours.over(peer, rate).median(), cpu)
}

// writeSection puts a section's tables in their place, and the rows that have been measured in the README.
func (l *lab) writeSection(name, tables string) {
	begin, end := "<!-- bench:"+name+" -->", "<!-- /bench -->"
	check(replace(pages, `(?s)`+begin+`.*?`+end, begin+"\n"+tables+end))
	for title, row := range l.headlines {
		check(replace([]string{readme}, `(?m)^\| `+regexp.QuoteMeta(title)+` \|.*$`, row))
	}
}

// replace edits the first of the files that has a pattern.
func replace(files []string, pattern, text string) error {
	place := regexp.MustCompile(pattern)
	for _, file := range files {
		old, err := os.ReadFile(file)
		if err != nil {
			return err
		}
		if place.Match(old) {
			return os.WriteFile(file, place.ReplaceAllLiteral(old, []byte(text)), 0o644)
		}
	}
	return fmt.Errorf("nothing in %v matches %s, so the figures have no place: put it back", files, pattern)
}
