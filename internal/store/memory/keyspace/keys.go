package keyspace

// Keys returns the live keys of some shards, from the one with a number on, until it has enough.
// next is the number of the shard to go on from, or 0 after the last.
func (s *Space) Keys(from, enough int) (next int, keys []string) {
	var records []byte
	for next = from; next < len(s.shards) && len(keys) < enough; next++ {
		records = s.shards[next].copyRecords(records)
		now := s.Now()
		for rest := records; len(rest) > 0; rest = rest[record(rest).size():] {
			if r := record(rest); r.expires() > now {
				keys = append(keys, string(r.key()))
			}
		}
	}
	if next >= len(s.shards) {
		return 0, keys
	}
	return next, keys
}
