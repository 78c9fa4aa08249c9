package main

import (
	"io"
	"os"
	"time"

	"github.com/schollz/progressbar/v3"
	"golang.org/x/term"
)

// barDelay keeps the bar away from work that is over at once.
const barDelay = 400 * time.Millisecond

// terminalWidth returns 0 unless w is a terminal.
func terminalWidth(w io.Writer) int {
	f, ok := w.(*os.File)
	if !ok || !term.IsTerminal(int(f.Fd())) {
		return 0
	}
	if width, _, _ := term.GetSize(int(f.Fd())); width > 0 {
		return width
	}
	return 80
}

// bar shows the progress of long work on a terminal, and nothing elsewhere.
type bar struct {
	to    io.Writer // nil once there is to be no bar
	began time.Time
	shown *progressbar.ProgressBar
}

func newBar(to io.Writer) *bar {
	if terminalWidth(to) == 0 {
		to = nil
	}
	return &bar{to: to, began: time.Now()}
}

func (b *bar) update(done, total int64) {
	if b.to == nil || time.Since(b.began) < barDelay || b.shown == nil && done >= total {
		return
	}
	if b.shown == nil {
		b.shown = progressbar.NewOptions64(total, progressbar.OptionSetWriter(b.to), progressbar.OptionSetWidth(30),
			progressbar.OptionShowCount(), progressbar.OptionThrottle(100*time.Millisecond), progressbar.OptionClearOnFinish())
	}
	_ = b.shown.Set64(done)
}

// clear takes the bar off the screen until its next update.
func (b *bar) clear() {
	if b.shown != nil {
		_ = b.shown.Clear()
	}
}

// close takes the bar off the screen for good.
func (b *bar) close() {
	b.clear()
	b.to, b.shown = nil, nil
}

// above returns a writer to the bar's terminal, at whose first write the bar gives way.
func (b *bar) above(w io.Writer) io.Writer {
	return writerFunc(func(p []byte) (int, error) {
		b.close()
		return w.Write(p)
	})
}

type writerFunc func([]byte) (int, error)

func (f writerFunc) Write(p []byte) (int, error) { return f(p) }
