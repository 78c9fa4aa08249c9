package main

import (
	"errors"
	"strings"
	"time"

	"github.com/xhit/go-str2duration/v2"
)

// duration is a flag's time.Duration, which may also be written in days and weeks.
type duration time.Duration

func (d *duration) Set(text string) error {
	parsed, err := str2duration.ParseDuration(strings.TrimSpace(text))
	if err != nil {
		return errors.New("write a duration such as 500ms, 90s, 2h30m or 7d")
	}
	*d = duration(parsed)
	return nil
}

func (d *duration) String() string { return time.Duration(*d).String() }

func (*duration) Type() string { return "duration" }
