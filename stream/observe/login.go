package observe

import "time"

// LoginError is the error of a source or a sender whose login the broker refuses, as when a password
// has expired. Unlike an outage this seldom ends by itself, and a restart may load a new password,
// so a health check fails once it has lasted.
type LoginError struct {
	// Since is when the login was first refused after it last worked.
	Since time.Time
	Err   error
}

func (e *LoginError) Error() string { return e.Err.Error() }

// Unwrap returns the broker's refusal.
func (e *LoginError) Unwrap() error { return e.Err }
