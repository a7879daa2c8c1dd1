package smyte

import (
	"maps"

	"github.com/cellproxy/cellproxy/internal/algorithm"
)

// These are smyte.lua's too.
const (
	// sampleSize is how many buckets are looked at, as long as some are dead.
	sampleSize = 8
	maxDropped = 1000
)

// A state is a key's buckets. The one that was last charged stands apart, and
// outranks its entry in others. So a state and the next can share that map.
type state struct {
	setting setting
	bucket  bucket
	others  map[setting]bucket
	peak    int // the most entries that others has had, whose memory a map keeps
}

func (state) Algorithm() *algorithm.Algorithm { return Algorithm }

func (state) Text() (string, bool) { return "", false }

func (s state) Size() int { return 64 + 96*s.peak }

func (s state) find(wanted setting) (bucket, bool) {
	if wanted == s.setting {
		return s.bucket, true
	}
	b, ok := s.others[wanted]
	return b, ok
}

func (s state) with(charged setting, b bucket) state {
	if s.setting != charged && s.setting != (setting{}) {
		if s.others == nil {
			s.others = map[setting]bucket{}
		}
		s.others[s.setting] = s.bucket
		s.peak = max(s.peak, len(s.others))
	}
	s.setting, s.bucket = charged, b
	return s
}

// withoutDead drops a sample of the buckets that would have expired, had each
// its own key. A replay may go back in time, so it drops none from a small key.
func (s state) withoutDead(r algorithm.Request) state {
	if r.Replay && len(s.others) < sampleSize {
		return s
	}
	live, dropped := 0, 0
	for other, b := range s.others {
		if other == s.setting || other.life(b, r.Now) > 0 {
			live++
		} else {
			delete(s.others, other)
			dropped++
		}
		if live >= sampleSize*(1+dropped) || dropped == maxDropped {
			break
		}
	}
	if s.setting != (setting{}) && s.setting.life(s.bucket, r.Now) <= 0 {
		delete(s.others, s.setting)
		s.setting = setting{}
	}
	if len(s.others) <= s.peak/4 {
		s.others = maps.Collect(maps.All(s.others))
		s.peak = len(s.others)
	}
	return s
}
