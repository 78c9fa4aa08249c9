package group

// The kinds of problem that a member can have at once.
const (
	groupProblem = iota
	commitProblem
	brokerProblem
	fetchProblem
	leaseProblem
	loadProblem
)
