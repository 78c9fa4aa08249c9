// Package priority decides which of a member's partitions may deliver: those of the most important
// topics first, and if asked, those with the greatest lag.
//
// Its one lock is Scheduler.mu, under which no other is taken.
package priority
