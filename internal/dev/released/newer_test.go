package released

import (
	"fmt"
	"strings"
	"testing"

	"github.com/cellproxy/cellproxy/internal/dev/testredis"
)

var firstAlgorithms = []string{"gcra", "fixed", "sliding", "counters", "log"}

func (p *process) do(t *testing.T, format string, args ...any) string {
	reply, err := p.client.Do(t.Context(), arguments(fmt.Sprintf(format, args...))...).Result()
	if err != nil {
		return err.Error()
	}
	return fmt.Sprint(reply)
}

// startBoth starts the first release and the working tree, on one Redis.
func startBoth(t *testing.T) (released, current *process) {
	release, args := firstTree(t), []string{"--upstream", testredis.Start(t).Addr}
	return release.start(t, args...), currentTree(t).start(t, args...)
}

func TestTheFirstReleaseRefusesNewerValuesAndKeepsThem(t *testing.T) {
	released, current := startBoth(t)
	reads := []string{"CL.THROTTLE %s 9 1 3600", "RL.REDUCE %s 5 60"}
	for _, algorithm := range firstAlgorithms {
		reads = append(reads, "CL.LIMIT %s 5 1d USING "+algorithm, "CL.LIMIT %s 5 1d STRICT USING "+algorithm)
	}
	for key, write := range map[string]string{"calendar": "CL.LIMIT %s 5 1y USING calendar AT 0", "permits": "CL.ACQUIRE %s 5 1d a"} {
		current.do(t, write, key)
		before := current.do(t, "DUMP %s", key)
		for _, read := range reads {
			got := released.do(t, read, key)
			refused := strings.HasPrefix(got, "WRONGTYPE") || strings.Contains(got, "not an arrival time")
			if !refused || current.do(t, "DUMP %s", key) != before {
				t.Errorf("%s: %s", fmt.Sprintf(read, key), got)
			}
		}
	}
}

func TestTheFirstReleaseReadsOverdrawnAndRefundedValuesAlike(t *testing.T) {
	released, current := startBoth(t)
	for _, algorithm := range firstAlgorithms {
		limit, now := "CL.LIMIT "+algorithm+" 3 1h USING "+algorithm, int64(1_800_000_000_000)
		for _, cost := range []int64{1, 1, 1, 1, 1, 1, -2, 7, -9, -1, -5, 2, 1<<53 - 1, 1, -1 << 52, 1 - 1<<53} {
			now += 240_000
			if got := current.do(t, "%s COST %d FORCE AT %d", limit, cost, now); !strings.HasPrefix(got, "[") {
				t.Fatal(got)
			}
			for _, look := range []string{"COST 0", "COST 2 PEEK"} {
				command := fmt.Sprint(limit, " ", look, " AT ", now+1)
				if got, want := released.do(t, "%s", command), current.do(t, "%s", command); got != want {
					t.Errorf("after a cost of %d, %s: the release answers %s, and not %s", cost, command, got, want)
				}
			}
		}
	}
}
