package upstream

import "github.com/redis/go-redis/v9"

// ClientOptions reads the address of one server, in any form that an upstream may
// have. It gives no error, since one could quote a password.
func ClientOptions(text string) (options *redis.Options, ok bool) {
	u, err := parseURL(text)
	if err != nil {
		return nil, false
	}
	options, err = redis.ParseURL(u.String())
	return options, err == nil
}
