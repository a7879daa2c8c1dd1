package rulegate

import "context"

// This file is what a Go program and the middleware tell each other through a request's context.

type (
	valueKey    string // the name of a key, or of a cost
	exchangeKey struct{}
)

// WithValue is rules.WithValue of package gcra/rules.
func WithValue(ctx context.Context, name, value string) context.Context {
	return context.WithValue(ctx, valueKey(name), value)
}

func valueIn(ctx context.Context, name string) string {
	value, _ := ctx.Value(valueKey(name)).(string)
	return value
}

// Spend is rules.Spend of package gcra/rules.
func Spend(ctx context.Context, cost string, amount int64) {
	for e := exchangeIn(ctx); e != nil; e = e.outer {
		e.spent.Store(cost, amount)
	}
}

func exchangeIn(ctx context.Context) *exchange {
	e, _ := ctx.Value(exchangeKey{}).(*exchange)
	return e
}
