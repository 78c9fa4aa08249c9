// Package pipelines checks the guarantees of package stream on random pipelines.
//
// A trial draws a plan: a pipeline, its inputs, the faults of its steps and a timeline of
// rebalances, rewinds, checkpoints, stops, kills and pauses. It runs the plan in virtual time and
// records a history. A checker that imports nothing of Aloe then judges the history by what the
// manual promises.
//
//	go test ./internal/pipelines                              # the same plans every time
//	go test ./internal/pipelines -rapid.checks 50000          # more plans
//	go test ./internal/pipelines -rapid.seed 77               # other plans, or one that failed
//
// A seed fixes the plans, but not how goroutines interleave, so a failure may need -count to
// show again.
//
// Every operator has an entry in operators_test.go, and every policy one in policies_test.go.
package pipelines
