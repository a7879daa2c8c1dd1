package authcache

import (
	"strconv"
	"testing"

	"github.com/cellproxy/cellproxy/internal/engine"
)

func credentials(user, password string) engine.Credentials {
	return engine.Credentials{Given: true, User: user, Password: password}
}

func TestOneUsersPasswordsPushOutOnlyItsOwn(t *testing.T) {
	r := New(false)
	token := func(n int) engine.Credentials { return credentials("rotating", strconv.Itoa(n)) }
	steady := credentials("steady", "pw")
	r.Accept(steady)
	for n := range maxCredentials + 1 {
		r.Accept(token(n))
	}
	for c, want := range map[engine.Credentials]bool{steady: true, token(0): false, token(1): false, token(2): true, token(maxCredentials): true, {}: false} {
		if r.Allows(c) != want {
			t.Errorf("%+v: allowed is %v", c, !want)
		}
	}
	if r.total != maxCredentials {
		t.Errorf("%d are held", r.total)
	}
}
