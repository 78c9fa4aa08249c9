package kafkaprops

import (
	"regexp"
	"slices"
	"strings"

	"github.com/aloestream/aloe/kafka"
)

var (
	scheme = regexp.MustCompile(`(?i)\b((?:SASL_)?(?:SSL|PLAINTEXT))://`)

	// securityName matches the settings that bear on whom the client trusts or how it logs in. It also
	// matches a security.protocol that is mistyped or has a prefix, and a stray line of a JAAS entry.
	securityName = regexp.MustCompile(`(?i)^((enable\.)?(ssl|sasl)|security)[._]|^config\.providers|security.protocol|^(username|password)$`)
)

func (f *file) readConnection() (config kafka.Config) {
	brokers := f.take("bootstrap.servers", "metadata.broker.list")
	if brokers.value != "" {
		config.Brokers = strings.Fields(strings.ReplaceAll(brokers.value, ",", " "))
	}
	protocol := f.readProtocol(brokers)
	if strings.HasSuffix(protocol, "SSL") {
		config.TLS = f.readTLS()
	} else {
		f.skip("ssl.", "enable.ssl.")
	}
	if strings.HasPrefix(protocol, "SASL") {
		config.SASL = f.readSASL()
	} else {
		f.skip("sasl.", "enable.sasl.")
	}
	return config
}

// readProtocol returns the security protocol, which the brokers' scheme can also name.
func (f *file) readProtocol(brokers setting) string {
	const name = "security.protocol"
	protocol := strings.ToUpper(f.take(name).value)
	if protocol != "" && !slices.Contains([]string{"PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"}, protocol) {
		f.refuse(name, "is not PLAINTEXT, SSL, SASL_PLAINTEXT or SASL_SSL")
		return ""
	}
	for _, match := range scheme.FindAllStringSubmatch(brokers.value, -1) {
		named := strings.ToUpper(match[1])
		if protocol != "" && protocol != named {
			f.refuse(brokers.name, "has the scheme %s://, but the protocol is %s", named, protocol)
			break
		}
		protocol = named
	}
	// Other clients would connect in plain text, which whoever wrote these settings cannot have meant.
	if secured := f.unreadWith("ssl.", "sasl."); protocol == "" && len(secured) > 0 {
		f.refuse(name, "is not set, so the file's ssl and sasl settings would have no effect")
	}
	return protocol
}

func (f *file) readSASL() kafka.SASL {
	sasl := kafka.SASL{
		Mechanism: strings.ToUpper(f.take("sasl.mechanism", "sasl.mechanisms").value),
		Username:  f.take("sasl.username").value,
		Password:  f.take("sasl.password").value,
	}
	if !slices.Contains([]string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"}, sasl.Mechanism) {
		f.refuse("sasl.mechanism", "must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER; "+
			"for another, such as the default GSSAPI, put kgo.SASL in Config.Options")
	}
	if jaas := f.take("sasl.jaas.config"); jaas.value != "" {
		username, password, err := readLogin(jaas.value)
		switch {
		case err != nil:
			f.refuse(jaas.name, "%w", err)
		case sasl.Username != "" && sasl.Username != username, sasl.Password != "" && sasl.Password != password:
			f.refuse(jaas.name, "contradicts sasl.username or sasl.password")
		}
		sasl.Username, sasl.Password = username, password
	}
	f.skip("sasl.kerberos.", "sasl.login.refresh.", "sasl.login.retry.")
	return sasl
}
