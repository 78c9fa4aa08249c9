package crash

// allowance is how many messages of a topic may be convicted before another has to get through.
//
// No step runs during a control, so that does not expose a step which kills on every message. Only other
// messages can, and the next one of the lane must not overtake the suspect. So a few convictions are made
// on trust, and then a suspect keeps being tried until it, or a message of another lane, gets through.
const allowance = 3

// mayConvict reports whether the lanes of the guard's topic have some of their allowance left.
func (g *Guard) mayConvict() bool {
	g.renewAllowance()
	spent := 0
	for _, peer := range g.peers() {
		if !peer.began.IsZero() { // an idle lane stores no notes, so its count may be out of date
			spent += peer.notes.Convictions
		}
	}
	return spent < allowance
}

// renewAllowance forgets the convictions of the guard's topic, if one of its messages has been processed since the last call.
// If the last conviction was for a death in a branch of a Route, only a message that has got through that branch counts.
func (g *Guard) renewAllowance() {
	peers, renewed := g.peers(), false
	for _, peer := range peers {
		n := peer.lane.Processed()
		renewed = renewed || n > 0 && n != peer.processed // a rewind starts the count again
		peer.processed = n
	}
	for _, peer := range peers {
		passed, routed := peer.lane.PassedRoute(peer.notes.route)
		if routed && passed > peer.passed || !routed && renewed {
			peer.notes.Convictions, peer.notes.route = 0, 0
		}
	}
}

// peers returns the process's guards whose messages go through the same steps as this one's, itself included.
func (g *Guard) peers() (peers []*Guard) {
	own := g.lane.Info()
	for other := range g.process.guards {
		if info := other.lane.Info(); info.Server == own.Server && info.Group == own.Group && info.Topic == own.Topic {
			peers = append(peers, other)
		}
	}
	return peers
}
