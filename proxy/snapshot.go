package proxy

import (
	"cmp"
	"errors"

	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/memory/snapshot"
)

func (c *Config) checkSnapshot() error {
	switch {
	case c.Snapshot != "" && c.Upstream != "":
		return errors.New("a snapshot is for the embedded store only: with an upstream, Redis keeps the limits, so remove --snapshot or --upstream")
	case c.SnapshotInterval < 0:
		return errors.New("the snapshot interval must not be negative")
	case c.Snapshot == "" && c.SnapshotInterval != 0:
		return errors.New("there is a snapshot interval, but no snapshot: name a file with --snapshot")
	}
	return nil
}

// openSnapshot fills the store from its file.
func (s *Server) openSnapshot(store *memory.Store) (err error) {
	c := &s.config
	s.saver, err = snapshot.Open(snapshot.Config{
		Path: c.Snapshot, Interval: cmp.Or(c.SnapshotInterval, snapshot.DefaultInterval),
		Store: store, Log: c.Log, Count: s.metrics.AddSnapshot(),
	})
	if err == nil && store.Held() > int64(c.MaxKeys) {
		c.Log.Warn("the snapshot holds more than --max-keys: all of it is loaded, and new keys are refused until enough have expired",
			"held_keys", store.Held(), "max_keys", c.MaxKeys)
	}
	return err
}
