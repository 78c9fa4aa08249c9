// Package stored has the forms in which a store keeps things: its values, the names of its folds, and the
// records of its changelog that last.
package stored
