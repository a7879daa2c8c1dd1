package replay

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/cellproxy/cellproxy/internal/accesslog"
)

// timeName stands for a request's time, where a key or a cost could be named.
const timeName = "time"

// givenColumns has what --column says: the columns of each key or cost, or of timeName.
type givenColumns map[string][]string

// parseColumns reads the values of --column. It takes the names of the rules' keys and costs.
func parseColumns(flags, keys, costs []string) (givenColumns, error) {
	given := givenColumns{}
	for _, flag := range flags {
		name, sum, _ := strings.Cut(flag, "=")
		name = strings.TrimSpace(name)
		columns := strings.Split(sum, "+")
		for i := range columns {
			columns[i] = strings.TrimSpace(columns[i])
		}
		isCost := slices.Contains(costs, name)
		switch {
		case name == "" || slices.Contains(columns, ""):
			return nil, fmt.Errorf("--column %q lacks a name or a column: write NAME=COLUMN, such as user=remote_user", flag)
		case name != timeName && !isCost && !slices.Contains(keys, name):
			names := slices.Compact(slices.Sorted(slices.Values(slices.Concat(keys, costs))))
			return nil, fmt.Errorf("--column %q: no limit has the key or cost %q: use one of %s", flag, name, accesslog.List(append(names, timeName)))
		case given[name] != nil:
			return nil, fmt.Errorf("--column names %q twice: keep one", name)
		case len(columns) > 1 && (!isCost || slices.Contains(keys, name)):
			return nil, fmt.Errorf("--column %q adds columns up, which is only for a cost: name one column", flag)
		}
		given[name] = columns
	}
	return given, nil
}

// all returns the columns of the keys and costs.
func (g givenColumns) all() (columns []string) {
	for _, name := range slices.Sorted(maps.Keys(g)) {
		if name != timeName {
			columns = append(columns, g[name]...)
		}
	}
	return columns
}

// A nameList has the first few distinct names that it is given.
type nameList []string

func (l *nameList) add(name string) {
	const most = 100
	if name != "" && len(*l) < most && !slices.Contains(*l, name) {
		*l = append(*l, strings.Clone(name))
	}
}
