// Package engine runs streams. It settles elements, keeps the lanes, applies the policies to
// failures, and holds, sends and monitors. Package stream builds its operators on the exported
// names, and package broker gives adapters their side of it.
//
// Only this package knows whether a lane is stopping. An operator asks it instead whether an
// element may go on: [Forward] for started work, [Sequence.Admits] for work that has been
// waiting, and a [Buffer] for everything that it holds.
//
// docs/architecture.md has the glossary, the goroutines and the order of the locks.
package engine
