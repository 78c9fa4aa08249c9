// Package observe has what a running stream shows of itself: its [Status], for health checks
// and gauges, and its operations, which an [Observer] turns into metrics and traces.
package observe
