package main

import "path/filepath"

// race is alternate with the binaries of -beside in it: each runs in place of every cellproxy among the contenders.
// It returns the contenders' own series, and notes in l.comparison how they did beside the others.
func (l *lab) race(title string, contenders []contender, run func(contender) sample) []series {
	field := contenders[:len(contenders):len(contenders)]
	var standsFor []int // for each that is added to the field, a contender
	for i, c := range contenders {
		if c.proxy == nil {
			continue
		}
		for _, binary := range l.beside {
			field, standsFor = append(field, l.onBinary(c, binary)), append(standsFor, i)
		}
	}
	all := l.alternate(field, run)
	for added, i := range standsFor {
		rival := len(contenders) + added
		l.noteComparison(title, field[rival], all[0], all[i], all[rival])
	}
	return all[:len(contenders)]
}

// onBinary returns a contender with new proxies, which have the same arguments and so the same Redis.
func (l *lab) onBinary(c contender, binary string) contender {
	c.proxy = l.proxyFrom(binary, c.proxy.args...)
	c.front = c.proxy
	sidecars := c.sidecars
	c.sidecars = nil
	for _, s := range sidecars {
		c.sidecars = append(c.sidecars, l.proxyFrom(binary, s.args...))
	}
	return c
}

func (l *lab) noteComparison(title string, other contender, peer, ours, theirs series) {
	if l.comparison == nil {
		l.comparison = newTable("This build over the other", "", "The other", "Throughput", "Redis CPU", "Proxy CPU",
			"This build's throughput to the peer's", "The other's")
	}
	l.comparison.row(title, other.name, filepath.Base(other.proxy.cmd.Path),
		ours.over(theirs, rate).ratio(), ours.over(theirs, redisCPU).ratio(), ours.over(theirs, proxyCPU).ratio(),
		ours.over(peer, rate).ratio(), theirs.over(peer, rate).ratio())
}
