package lease

import (
	"testing"
	"time"

	"github.com/cellproxy/cellproxy/internal/engine"
)

func TestDroppingAKeyReachesOneUserOrAll(t *testing.T) {
	table, store := New(time.Hour), new(bucket)
	users := []string{"ada", "bob", "eve"}
	for range 2 { // the store allows one call, and then every user holds a denial
		for _, user := range users {
			decide(table, userIn(user, 0), hourly("k", 1), store.decide)
		}
	}
	// Asking again makes a user hold the denial again.
	requireHeld := func(want ...bool) {
		t.Helper()
		for i, user := range users {
			if held := decide(table, userIn(user, 0), hourly("k", 1), store.decide); held != want[i] {
				t.Fatalf("whether %s is answered locally: got %v", user, held)
			}
		}
	}
	for _, user := range users {
		table.DropOwn(engine.Identity{Credentials: engine.Credentials{Given: true, User: user}}, "k")
		requireHeld(user != "ada", user != "bob", user != "eve")
	}
	table.Drop(1, "k")
	requireHeld(true, true, true)
	table.Drop(0, "k")
	requireHeld(false, false, false)
}
