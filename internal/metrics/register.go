package metrics

import "github.com/prometheus/client_golang/prometheus"

// Registerer takes metrics whose names are another program's, and have no prefix of ours.
func (m *Metrics) Registerer() prometheus.Registerer { return m.registry }
