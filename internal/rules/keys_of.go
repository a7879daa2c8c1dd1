package rules

// This file says what rules need of a request, for a door that has only a record of one.

// Keys returns the keys that a request must have values for to meet the rule, outermost first.
func (r *Rule) Keys() []string {
	var keys []string
	for _, n := range r.path {
		keys = append(keys, n.key)
	}
	return keys
}

// In returns the part's value in a request, by the usual reading.
func (p Part) In(r *Request) string {
	reader := requestReader{request: r}
	return reader.find(p, "")
}
