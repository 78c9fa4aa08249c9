package chunk

// recentHashes is a set that keeps the latest minRecentHashes, and up to as many again.
type recentHashes struct{ newer, older map[uint64]bool }

const minRecentHashes = 1 << 14

func (s *recentHashes) add(h uint64) {
	if s.newer == nil || len(s.newer) == minRecentHashes {
		s.newer, s.older = map[uint64]bool{}, s.newer
	}
	s.newer[h] = true
}

func (s *recentHashes) has(h uint64) bool { return s.newer[h] || s.older[h] }

func (s *recentHashes) remove(h uint64) {
	delete(s.newer, h)
	delete(s.older, h)
}
