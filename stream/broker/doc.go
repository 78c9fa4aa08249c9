// Package broker is for the authors of adapters, which connect Aloe to a kind of broker.
// Applications do not need it.
package broker
