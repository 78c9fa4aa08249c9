package crash_test

import (
	"fmt"
	"os"
	"syscall"
)

var hoard [][]byte

func init() {
	deaths["hoard"] = func() {
		limitMemory(256 << 20)
		for range 64 { // it never touches them, so they would cost nothing even without the limit
			hoard = append(hoard, make([]byte, 32<<20))
		}
	}
}

// limitMemory lets this process alone map only so much more. The race detector has mapped a lot already.
func limitMemory(more uint64) {
	var unused, dataPages uint64
	statm, err := os.ReadFile("/proc/self/statm")
	if err == nil {
		_, err = fmt.Sscan(string(statm), &unused, &unused, &unused, &unused, &unused, &dataPages)
	}
	if limit := dataPages*uint64(os.Getpagesize()) + more; err == nil {
		err = syscall.Setrlimit(syscall.RLIMIT_DATA, &syscall.Rlimit{Cur: limit, Max: limit})
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
}
