package proxy

import (
	"cmp"

	"github.com/cellproxy/cellproxy/internal/store/memory"
	"github.com/cellproxy/cellproxy/internal/store/memory/snapshot"
)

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
