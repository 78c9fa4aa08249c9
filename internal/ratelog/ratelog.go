// Package ratelog limits how often each kind of line is logged.
package ratelog

import (
	"cmp"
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
	logger *slog.Logger

	mu    sync.Mutex
	kinds map[string]*logKind
}

type logKind struct {
	limiter    *rate.Limiter
	level      slog.Level
	suppressed int
}

// New returns a logger for the named stream. A nil logger stands for the default one.
func New(logger *slog.Logger, stream string) *Logger {
	logger = cmp.Or(logger, slog.Default())
	if stream != "" {
		logger = logger.With("stream", stream)
	}
	return &Logger{logger: logger, kinds: map[string]*logKind{}}
}

// Log writes a line if its kind is within the limit. attrs is called only then.
func (l *Logger) Log(ctx context.Context, level slog.Level, message string, attrs func() []slog.Attr) {
	if !l.logger.Enabled(ctx, level) {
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
	l.logger.LogAttrs(ctx, level, message, line...)
}

// Close accounts for the lines that were suppressed last.
func (l *Logger) Close() {
	l.mu.Lock()
	defer l.mu.Unlock()
	for message, kind := range l.kinds {
		if kind.suppressed > 0 {
			l.logger.LogAttrs(context.Background(), kind.level, message, slog.Int("suppressed", kind.suppressed))
		}
	}
}
