package gocall

import (
	"sync/atomic"
	"time"
)

// A LogPace keeps an error that every call meets from flooding a program's log.
// The zero value is ready.
type LogPace struct {
	next atomic.Int64 // Unix seconds
}

// Due reports true at most once in ten seconds.
func (p *LogPace) Due() bool {
	const quietSeconds = 10
	now, next := time.Now().Unix(), p.next.Load()
	return now >= next && p.next.CompareAndSwap(next, now+quietSeconds)
}
