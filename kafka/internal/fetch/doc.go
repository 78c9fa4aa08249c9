// Package fetch keeps fetched records within a memory budget until their partitions' lanes take
// them.
//
// Its one lock is Buffer.mu. While it is held, the buffer pauses and resumes partitions in franz-go,
// and reads the count of a tracker.
package fetch
