// Package crash finds the message that kills its process. It knows no broker: an adapter stores a
// lane's [Notes], and gives them to the lane's next owner. docs/crashes.md has the user's view.
//
// A note is always stored before what it describes begins, so it says what to conclude if the
// process dies now. Each death at one place makes the next owner more exact:
//
//	deaths  the owner notes
//	0       once, that it has begun
//	1       how far it may get, before each wide window of messages
//	2       the same for narrow windows, each of which finishes before the next
//	3       each suspect, which runs while nothing else in the process does (see [turn])
//
// A queue has no positions, so there the broker's count of deliveries picks the suspects (see [queue]).
//
// A suspect during which the process has died runs again only after a control: a time in which the
// process shows that it stays alive without that message. A second death soon after convicts it,
// as long as other messages get through (see [allowance]).
//
// One mutex, the [Process]'s, guards all state. It is not held while notes are stored or a step runs.
package crash
