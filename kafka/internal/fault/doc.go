// Package fault says whose fault each error of Kafka and franz-go is: a record's, the set-up's or
// the cluster's.
//
// History.mu is never held while another lock is taken. Problems.mu is held during a report.
package fault
