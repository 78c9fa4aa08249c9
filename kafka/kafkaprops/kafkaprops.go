// Package kafkaprops reads a [kafka.Config] from the properties file of another Kafka client: a
// Java client.properties, or the file of kcat or librdkafka.
//
// A setting is honoured, or is tuning that Aloe does by itself, or is refused by name. No error
// holds a secret. A relative path in the file starts at the working directory, as it does for
// those clients.
package kafkaprops

import (
	"errors"
	"fmt"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/internal/fault"
)

// Load returns the Config that the named file describes. The file may leave out the brokers or
// the credentials, for the caller to set. The error has every mistake, one to a line, and matches
// stream.ErrConfig.
func Load(name string) (kafka.Config, error) {
	return load(name, func(f *file, config *kafka.Config) {
		f.readClient(config)
		f.refuseUnread(func(string) bool { return true })
	})
}

// LoadConnection is like [Load], but reads only the brokers, TLS and SASL. It is for a file that
// is shared with another program, whose group, serializers and other settings do not apply.
func LoadConnection(name string) (kafka.Config, error) {
	return load(name, func(f *file, _ *kafka.Config) { f.refuseUnread(securityName.MatchString) })
}

func load(name string, readRest func(*file, *kafka.Config)) (kafka.Config, error) {
	f, err := readFile(name)
	if err != nil {
		return kafka.Config{}, fault.ConfigError("%w", err)
	}
	config := f.readConnection()
	readRest(f, &config)
	if len(f.mistakes) > 0 {
		return kafka.Config{}, fault.ConfigError("%s:\n%w", name, errors.Join(f.mistakes...))
	}
	return config, nil
}

// refuse records a mistake in the named setting. It must not be given a secret.
func (f *file) refuse(name, format string, args ...any) {
	f.mistakes = append(f.mistakes, fmt.Errorf("%s: %w", name, fmt.Errorf(format, args...)))
}
