// Package cluster sets up franz-go clients, and asks a cluster about its topics and offsets.
//
// It has no locks.
package cluster
