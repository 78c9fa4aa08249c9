// Package lease keeps a member that may have been expelled from its group from writing over the
// output of its partitions' new owner. The consumer holds a [Lease], and each of its senders has a
// [Fence].
//
// Its one lock is Lease.mu. While it is held, the lease suspends the stream and reports to the
// member, which takes problems.mu of package group.
package lease
