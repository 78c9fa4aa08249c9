// Package group is the source behind kafka.Receive: it joins a consumer group, feeds a lane for each
// assigned partition, and commits. It is also behind kafka.Read, for which the type standalone plays the
// part of the group.
//
// Locks are taken in this order: committer.turn, member.mu, fetch.Buffer.mu, progress.Tracker.mu.
// priority.Scheduler.mu and standalone.mu come last. Apart from those, lease.Lease.mu comes before fault.Problems.mu.
package group
