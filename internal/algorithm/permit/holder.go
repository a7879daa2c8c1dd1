package permit

const maxHolderBytes = 1024

// ValidHolder reports whether an id can name a holder. An empty one is most likely
// an unset variable, and all its callers would share one permit.
func ValidHolder(id string) bool { return id != "" && len(id) <= maxHolderBytes }
