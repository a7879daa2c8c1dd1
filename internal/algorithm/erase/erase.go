// Package erase removes a limiter's key, whichever algorithm wrote it.
package erase

import "github.com/cellproxy/cellproxy/internal/algorithm"

// Algorithm is never denied. Its verdict's Released says that the key existed.
var Algorithm = &algorithm.Algorithm{Name: "erase", Decide: decide}

// Limit goes with a cost of 1, since stores take a cost of 0 to change nothing.
var Limit = algorithm.Limit{Algorithm: Algorithm, Capacity: 1}

func decide(held algorithm.State, _ algorithm.Limit, _ algorithm.Request) (algorithm.Verdict, algorithm.Change, error) {
	exists := held.Arrival != 0 || held.Object != nil
	return algorithm.Verdict{Released: exists}, algorithm.Change{Made: exists}, nil
}
