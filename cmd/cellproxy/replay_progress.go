package main

import (
	"fmt"
	"io"
	"sync/atomic"
)

// A replayProgress counts the bytes that have been read from logs, and then the requests that have been decided.
type replayProgress struct {
	size              int64 // of all the logs, or 0 if it is unknown
	read              atomic.Int64
	decided, requests atomic.Int64
}

func (p *replayProgress) deciding(decided, requests int64) {
	p.decided.Store(decided)
	p.requests.Store(requests)
}

func (p *replayProgress) counting(r io.Reader) io.Reader { return io.TeeReader(r, p) }

// Write only counts.
func (p *replayProgress) Write(read []byte) (int, error) {
	p.read.Add(int64(len(read)))
	return len(read), nil
}

func (p *replayProgress) String() string {
	if requests := p.requests.Load(); requests > 0 {
		return fmt.Sprintf("Replaying: %d%% of %d requests", 100*p.decided.Load()/requests, requests)
	}
	read := p.read.Load()
	if p.size == 0 {
		return fmt.Sprintf("Reading: %.1f MB", float64(read)/1e6)
	}
	return fmt.Sprintf("Reading: %d%% of %.1f MB", min(100, 100*read/p.size), float64(p.size)/1e6)
}
