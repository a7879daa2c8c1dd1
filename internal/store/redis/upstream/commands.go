package upstream

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/cellproxy/cellproxy/internal/engine"
	"github.com/cellproxy/cellproxy/internal/override"
	"github.com/cellproxy/cellproxy/internal/store/redis/rediserr"
)

// RedisAs returns a way to send commands with some credentials. The proxy's own are
// read again each time, since their password may have been renewed.
func (u *Upstream) RedisAs(credentials engine.Credentials) override.Redis {
	return func(_ context.Context, key string, use func(override.Conn) error) error {
		const maxRedirects = 3
		id, node, asking := engine.Identity{Credentials: credentials}, u.Owner(key), false
		if id.Own {
			id = u.Identity()
		}
		for try := 0; node != nil; try++ {
			err := node.spare.borrow(id, asking, use)
			node.NoteError(err)
			if try == maxRedirects || !rediserr.HasCode(err, "MOVED", "ASK") {
				return err
			}
			node, asking = u.redirect(err.Error(), node), rediserr.HasCode(err, "ASK")
		}
		return errNoNode
	}
}

// masterDigits end a cursor of ScanKeys, and number the master that the digits before them are a cursor of.
const masterDigits = 3

// ScanKeys is SCAN with a caller's rights, over each master in turn.
func (u *Upstream) ScanKeys(id engine.Identity, pattern, cursor string) (next string, keys []string, err error) {
	masters, err := u.slotOwners()
	if err != nil {
		return "", nil, err
	}
	cut := max(0, len(cursor)-masterDigits)
	own := cmp.Or(cursor[:cut], "0")
	master, masterErr := strconv.Atoi(cursor[cut:])
	if _, err := strconv.ParseUint(own, 10, 64); err != nil || masterErr != nil || master < 0 || master >= len(masters) {
		return "", nil, override.ErrCursor
	}
	err = masters[master].spare.borrow(id, false, func(ask override.Conn) (err error) {
		keys, err = ask("SCAN", own, "MATCH", pattern, "COUNT", "1000")
		return err
	})
	if err != nil || len(keys) == 0 {
		return "", nil, cmp.Or(err, error(errScanReply))
	}
	if own = keys[0]; own == "0" {
		master = (master + 1) % len(masters)
	}
	return cmp.Or(strings.TrimLeft(fmt.Sprintf("%s%0*d", own, masterDigits, master), "0"), "0"), keys[1:], nil
}

const errScanReply rediserr.Reply = "ERR cellproxy: Redis's reply to SCAN has the wrong form"

// slotOwners returns the one server, or a cluster's masters in the order of their slots.
func (u *Upstream) slotOwners() (masters []*Node, err error) {
	if !u.Clustered() {
		if n := u.Default(); n != nil {
			return []*Node{n}, nil
		}
		return nil, errNoNode
	}
	var last *Node
	for i := range u.owners {
		n := u.owners[i].Load()
		if n == nil {
			return nil, errors.New("cellproxy does not know all of the cluster's masters: give --upstream a user who may send CLUSTER NODES")
		}
		if n != last && !slices.Contains(masters, n) {
			masters = append(masters, n)
		}
		last = n
	}
	return masters, nil
}
