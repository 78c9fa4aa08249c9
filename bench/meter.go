package main

import (
	"fmt"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// meter is a child's clock.
type meter struct {
	report

	once    sync.Once
	began   time.Time
	cpu     time.Duration
	mallocs uint64

	ends []int64
	open atomic.Int32
	// drained is closed when every partition of the input has been finished.
	drained chan struct{}
}

func newMeter(j job) *meter {
	m := &meter{ends: j.Ends, drained: make(chan struct{})}
	m.N = j.N
	for _, end := range j.Ends {
		if end > 0 {
			m.open.Add(1)
		}
	}
	return m
}

// start starts the clock, unless it is running.
func (m *meter) start() {
	m.once.Do(func() { m.mallocs, m.cpu, m.began = mallocs(), cpuTime(), time.Now() })
}

func (m *meter) stop() {
	if m.began.IsZero() {
		return
	}
	m.Wall, m.CPU = time.Since(m.began), cpuTime()-m.cpu
	m.Allocs, m.PeakRSS = new(mallocs()-m.mallocs), peakRSS(os.Getpid())
}

// see starts the clock at a partition's first record, and reports whether this is its last.
// It shares no counter between partitions, which would slow only the concurrent contenders.
func (m *meter) see(partition int32, offset int64) (last bool) {
	if offset == 0 {
		m.start()
	}
	return offset == m.ends[partition]-1
}

func (m *meter) finishPartition() {
	if m.open.Add(-1) == 0 {
		close(m.drained)
	}
}

func mallocs() uint64 {
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return stats.Mallocs
}

func cpuTime() time.Duration {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // fails only for bad arguments
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// peakRSS is in bytes. Getrusage will not do: its figure starts from the parent's.
func peakRSS(pid int) int64 { return procBytes(fmt.Sprintf("/proc/%d/status", pid), "VmHWM") }

// peakRSSOf is the peak of a program that a child has run. A child is small enough not to mask it.
func peakRSSOf(state *os.ProcessState) int64 { return state.SysUsage().(*syscall.Rusage).Maxrss << 10 }

func procBytes(file, name string) (kib int64) {
	_, _ = fmt.Sscan(procField(file, name), &kib)
	return kib << 10
}

// procField returns the value of the first "name: value" line of a file, or "".
func procField(file, name string) string {
	text, _ := os.ReadFile(file)
	for line := range strings.Lines(string(text)) {
		if key, value, _ := strings.Cut(line, ":"); strings.TrimSpace(key) == name {
			return strings.TrimSpace(value)
		}
	}
	return ""
}
