// Package fault says whose fault each error of Kafka and franz-go is: a record's, the set-up's or
// the cluster's.
//
// Its one lock, History.mu, is never held while another is taken.
package fault
