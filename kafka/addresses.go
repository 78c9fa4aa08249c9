package kafka

import (
	"slices"
	"strings"

	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/stream/broker"
)

// protocols are Kafka's security protocols, which an address may have as its scheme.
var protocols = map[string]struct{ tls, sasl bool }{
	"PLAINTEXT":      {},
	"SSL":            {tls: true},
	"SASL_PLAINTEXT": {sasl: true},
	"SASL_SSL":       {tls: true, sasl: true},
}

// cutScheme splits "ssl://host:port" into "SSL" and "host:port". The scheme may be absent.
func cutScheme(address string) (scheme, hostPort string) {
	if scheme, hostPort, found := strings.Cut(address, "://"); found {
		return strings.ToUpper(scheme), strings.TrimSuffix(hostPort, "/")
	}
	return "", address
}

// seeds returns the brokers as host:port, once their scheme agrees with the rest of c.
func (c Config) seeds() (seeds []string, err error) {
	if slices.ContainsFunc(c.Brokers, holdsCredentials) {
		return nil, fault.ConfigError("a broker's address holds credentials; give host:port, and set Config.SASL")
	}
	var agreed string
	for _, address := range splitNames(c.Brokers) {
		scheme, hostPort := cutScheme(address)
		_, known := protocols[scheme]
		switch {
		case hostPort == "" || strings.ContainsAny(hostPort, `/?;"'`):
			return nil, fault.ConfigError("the broker %q is not one host:port", broker.Redact(address))
		case scheme == "":
		case !known:
			return nil, fault.ConfigError("the scheme of the broker %q is not PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL; write one of those, or host:port alone", address)
		case agreed != "" && scheme != agreed:
			return nil, fault.ConfigError("Config.Brokers mixes %s:// and %s://, and a client speaks one protocol to all brokers", agreed, scheme)
		default:
			agreed = scheme
		}
		seeds = append(seeds, hostPort)
	}
	if len(seeds) == 0 {
		return nil, fault.ConfigError("Config.Brokers is empty")
	}
	return seeds, c.checkScheme(agreed)
}

func (c Config) checkScheme(scheme string) error {
	protocol, given := protocols[scheme]
	logsIn := strings.TrimSpace(c.SASL.Mechanism) != ""
	switch {
	case !given:
	case !protocol.tls && c.TLS != TLS{}:
		return fault.ConfigError("TLS is set, but the brokers' scheme %s:// is not encrypted; correct one of them", scheme)
	case protocol.sasl && !logsIn:
		return fault.ConfigError("the brokers' scheme %s:// needs SASL.Mechanism and its credentials", scheme)
	case !protocol.sasl && logsIn:
		return fault.ConfigError("SASL.Mechanism is set, but the brokers' scheme %s:// has no SASL; correct one of them", scheme)
	}
	return nil
}

// encrypted reports whether Config.TLS or the brokers' scheme asks for TLS.
func (c Config) encrypted() bool {
	return c.TLS != TLS{} || slices.ContainsFunc(splitNames(c.Brokers), func(address string) bool {
		scheme, _ := cutScheme(address)
		return protocols[scheme].tls
	})
}

func holdsCredentials(address string) bool { return strings.Contains(address, "@") }

// addresses returns the brokers without any credentials that were written into them.
func (c Config) addresses() []string {
	list := splitNames(c.Brokers)
	if slices.ContainsFunc(c.Brokers, holdsCredentials) {
		// A comma or a space may be part of a password, so the list is redacted as a whole.
		list = []string{strings.Join(c.Brokers, ",")}
	}
	for i, address := range list {
		list[i] = broker.Redact(address)
	}
	return list
}
