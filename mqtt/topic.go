package mqtt

import (
	"errors"
	"fmt"
	"math"
	"strings"
	"unicode"
	"unicode/utf8"
)

const (
	maxString   = math.MaxUint16
	sharePrefix = "$share/"
	illegalText = "must be UTF-8 without control characters, of at most 65,535 bytes"
)

// forbidden reports whether a broker may drop the connection on meeting r in a string.
func forbidden(r rune) bool {
	return unicode.IsControl(r) || r >= 0xFDD0 && r <= 0xFDEF || r&0xFFFE == 0xFFFE
}

// legal reports whether s can be sent as an MQTT string.
func legal(s string) bool {
	return len(s) <= maxString && utf8.ValidString(s) && !strings.ContainsFunc(s, forbidden)
}

func checkName(name string) error {
	switch {
	case name == "":
		return errors.New("is empty")
	case !legal(name):
		return errors.New(illegalText)
	}
	return nil
}

// checkTopic says why a message cannot be published to topic.
func checkTopic(topic string) error {
	err := checkName(topic)
	if err == nil && strings.ContainsAny(topic, "+#") {
		err = errors.New("has a wildcard, which only a filter may have")
	}
	if err != nil {
		return fmt.Errorf("topic %.100q %w", topic, err)
	}
	return nil
}

// checkFixedTopic is checkTopic for a topic that the program has given to owner. If it is
// invalid, no message is to blame.
func checkFixedTopic(owner, topic string) error {
	if err := checkTopic(topic); err != nil {
		return configError("%s would make an %w: %w", owner, ErrInvalidMessage, err)
	}
	return nil
}

// checkFilter says why filter cannot be subscribed to.
func checkFilter(filter string) error {
	if err := checkName(filter); err != nil {
		return err
	}
	group, pattern := unshare(filter)
	if pattern != filter && (group == "" || pattern == "" || strings.ContainsAny(group, "+#")) {
		return errors.New("must have the form $share/group/filter")
	}
	levels := strings.Split(pattern, "/")
	for i, level := range levels {
		if strings.ContainsAny(level, "+#") && (len(level) > 1 || level == "#" && i < len(levels)-1) {
			return errors.New("misplaces a wildcard: + and # stand for whole levels, and # comes last")
		}
	}
	return nil
}

// unshare splits a shared subscription. Any other filter has no group.
func unshare(filter string) (group, pattern string) {
	rest, shared := strings.CutPrefix(filter, sharePrefix)
	if !shared {
		return "", filter
	}
	group, pattern, _ = strings.Cut(rest, "/")
	return group, pattern
}

// matches reports whether a valid filter selects topic.
func matches(filter, topic string) bool {
	_, pattern := unshare(filter)
	if strings.HasPrefix(topic, "$") && (pattern[0] == '+' || pattern[0] == '#') {
		return false
	}
	want, have := strings.Split(pattern, "/"), strings.Split(topic, "/")
	for i, level := range want {
		if level == "#" {
			return true
		}
		if i == len(have) || level != "+" && level != have[i] {
			return false
		}
	}
	return len(want) == len(have)
}
