package ratelog

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"golang.org/x/time/rate"
)

// Each distinct log message may appear logBurst times at once, and then once per logEvery.
const (
	logBurst = 10
	logEvery = time.Second
)

// Logger keeps a flood of one kind of line from drowning the others, or the disk.
type Logger struct {
	Logger *slog.Logger

	mu    sync.Mutex
	kinds map[string]*logKind
}

type logKind struct {
	limiter    *rate.Limiter
	level      slog.Level
	suppressed int
}

func (l *Logger) Open(stream string) {
	if l.Logger == nil {
		l.Logger = slog.Default()
	}
	if stream != "" {
		l.Logger = l.Logger.With("stream", stream)
	}
	l.kinds = map[string]*logKind{}
}

// Log writes a line if its kind is within the limit. attrs is called only then.
func (l *Logger) Log(ctx context.Context, level slog.Level, message string, attrs func() []slog.Attr) {
	if !l.Logger.Enabled(ctx, level) {
		return
	}
	l.mu.Lock()
	kind := l.kinds[message]
	if kind == nil {
		kind = &logKind{limiter: rate.NewLimiter(rate.Every(logEvery), logBurst), level: level}
		l.kinds[message] = kind
	}
	if !kind.limiter.Allow() {
		kind.suppressed++
		l.mu.Unlock()
		return
	}
	suppressed := kind.suppressed
	kind.suppressed = 0
	l.mu.Unlock()

	line := attrs()
	if suppressed > 0 {
		line = append(line, slog.Int("suppressed", suppressed))
	}
	l.Logger.LogAttrs(ctx, level, message, line...)
}

// Close accounts for the lines that were suppressed last.
func (l *Logger) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for message, kind := range l.kinds {
		if kind.suppressed > 0 {
			l.Logger.LogAttrs(context.Background(), kind.level, message, slog.Int("suppressed", kind.suppressed))
		}
	}
}
