package mqtt

import "time"

const (
	// minSilence is the shortest pause of the broker that is worth a guess.
	minSilence = 5 * time.Millisecond
	// minEvidence is how many messages must agree with a guess before it is used. The smaller a
	// window, the more easily a quiet topic looks like it by chance.
	minEvidence = 10
	// promptDivisor says how soon after an ack a message must come to count as having waited for
	// that ack: within this fraction of the silence.
	promptDivisor = 4
	// lifetimeFactor is how many times as long as its silence a guess lasts. Acting on a guess
	// hides the messages that would prove it wrong, so it has to be made anew now and then.
	lifetimeFactor = 20
)

// window learns when a broker has stopped sending because it waits for acks. Many brokers stop
// well short of the client's Receive Maximum, and the protocol has no way to say so.
//
// Silence alone could be a quiet topic. But if the broker is silent with 10 messages unacked, and
// sends exactly 10 more as soon as those are acked, then it has a backlog and a window of 10.
type window struct {
	// sliding counts the unacked messages. It fits a broker that sends one more for each ack, as
	// RabbitMQ does.
	sliding guess
	// rounds counts the messages of the current round. It fits a broker that sends nothing more
	// until all of a round are acked, as HiveMQ does.
	rounds  guess
	inRound int
	paused  bool // the broker has been silent in this round

	lastArrival, lastAck time.Time
	ackedLast            bool // no message has arrived since the last ack
}

// arrived notes a message, which brings the number of unacked ones to unacked.
func (w *window) arrived(now time.Time, unacked int) {
	if unacked == 1 && (w.paused || w.inRound == w.rounds.size) {
		w.inRound, w.paused = 0, false
	}
	w.inRound++
	w.lastArrival, w.ackedLast = now, false
	if w.sliding.size > 0 || w.rounds.size > 0 {
		sinceAck := now.Sub(w.lastAck)
		w.sliding.check(now, sinceAck, unacked)
		w.rounds.check(now, sinceAck, w.inRound)
	}
}

// acked notes acks, before which the number of unacked messages was unacked.
func (w *window) acked(now time.Time, unacked int) {
	silence := now.Sub(w.lastArrival)
	if silence >= minSilence && !w.ackedLast {
		w.sliding.propose(now, silence, unacked)
	}
	if silence >= minSilence && w.rounds.propose(now, silence, w.inRound) {
		w.paused = true
	}
	w.lastAck, w.ackedLast = now, true
}

// seemsFull reports whether the broker probably sends no more until something is acked.
func (w *window) seemsFull(unacked int) bool {
	return unacked > 0 && (w.sliding.reached(unacked) || w.rounds.reached(w.inRound))
}

// guess is a count of messages at which the broker fell silent. The zero value is no guess.
type guess struct {
	size     int
	silence  time.Duration
	made     time.Time
	evidence int // the messages that have agreed with it
}

// propose notes a silence at count messages. It reports false if the silence is too short to
// count beside the one that the present guess came from.
func (g *guess) propose(now time.Time, silence time.Duration, count int) bool {
	switch {
	case silence <= g.silence/promptDivisor:
		return false
	case count != g.size:
		*g = guess{size: count, silence: silence, made: now}
	default:
		g.silence = max(g.silence, silence)
	}
	return true
}

// check drops the guess if a message is one too many, or came too late to have waited for an ack,
// or if the guess is old.
func (g *guess) check(now time.Time, sinceAck time.Duration, count int) {
	if count > g.size || sinceAck > g.silence/promptDivisor || now.Sub(g.made)/lifetimeFactor > g.silence {
		*g = guess{}
	} else {
		g.evidence++
	}
}

func (g *guess) reached(count int) bool {
	return count == g.size && g.evidence >= max(g.size, minEvidence)
}
