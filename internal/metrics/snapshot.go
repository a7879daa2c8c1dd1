package metrics

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
)

// AddSnapshot registers the metrics that only a server with a snapshot has, and
// returns the function that counts a save which has just ended.
func (m *Metrics) AddSnapshot() func(began time.Time, ok bool) {
	with := promauto.With(prometheus.WrapRegistererWithPrefix("cellproxy_snapshot_", m.registry))
	gauge := func(name, help string) prometheus.Gauge {
		return with.NewGauge(prometheus.GaugeOpts{Name: name, Help: help})
	}
	saves := with.NewCounterVec(prometheus.CounterOpts{Name: "saves_total", Help: "Attempts to save the snapshot."}, []string{"result"})
	succeeded, failed := saves.WithLabelValues("ok"), saves.WithLabelValues("error")
	stale := gauge("stale", "1 if the last save failed, so that the file is an older one.")
	duration := gauge("duration_seconds", "How long the last successful save took.")
	timestamp := gauge("timestamp_seconds", "The Unix time at which the last successful save began, or 0 before the first.")
	return func(began time.Time, ok bool) {
		if !ok {
			stale.Set(1)
			failed.Inc()
			return
		}
		stale.Set(0)
		duration.Set(time.Since(began).Seconds())
		timestamp.Set(float64(began.UnixMilli()) / 1000)
		succeeded.Inc()
	}
}
