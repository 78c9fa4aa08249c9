package testenv

import (
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"
)

// KafkaSecurity secures a cluster. A client of the secured listeners of [KafkaNode] logs in with
// SCRAM-SHA-512, with an [UnsecuredToken] or with a certificate, whose common name is its user
// name. It has only the rights that [KafkaAccess] grants it. A client of [ApacheKafka.Brokers]
// needs no login and is a super user.
type KafkaSecurity struct {
	// Certs, if set, adds the listeners that use TLS.
	Certs *Certs
	// Reauth is how long a SASL login lasts before the client must log in again. Zero is for ever.
	Reauth time.Duration
}

// UnsecuredToken returns an OAUTHBEARER token for the user that is valid for an hour. It is a
// JSON web token without a signature, which Kafka's built-in validator accepts.
func UnsecuredToken(user string) string {
	encode := base64.RawURLEncoding.EncodeToString
	issued := time.Now().Add(-time.Minute)
	claims := fmt.Appendf(nil, `{"sub":%q,"iat":%d,"exp":%d}`, user, issued.Unix(), issued.Add(time.Hour).Unix())
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(claims) + "."
}

// listeners gives the node an address for each secured listener. A nil s has none.
func (s *KafkaSecurity) listeners(node *KafkaNode) (listeners []listener, err error) {
	if s == nil {
		return nil, nil
	}
	addrs := map[string]*string{"SASL_PLAINTEXT": &node.SASLAddr}
	if s.Certs != nil {
		addrs["SASL_SSL"], addrs["SSL"] = &node.SASLTLSAddr, &node.TLSAddr
	}
	for protocol, addr := range addrs {
		if *addr, err = FreeAddr(); err != nil {
			return nil, err
		}
		listeners = append(listeners, listener{name: protocol, protocol: protocol, addr: *addr, advertised: *addr})
	}
	return listeners, nil
}

// properties returns the lines of server.properties, and writes the key store that they name
// into dir. A nil s has none.
func (s *KafkaSecurity) properties(dir string) ([]string, error) {
	if s == nil {
		return nil, nil
	}
	lines := []string{
		"authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
		"super.users=User:ANONYMOUS",
		"sasl.enabled.mechanisms=SCRAM-SHA-512,OAUTHBEARER",
		"connections.max.reauth.ms=" + millis(s.Reauth),
	}
	const modules = "org.apache.kafka.common.security."
	for _, prefix := range []string{"listener.name.sasl_plaintext.", "listener.name.sasl_ssl."} {
		lines = append(lines,
			prefix+"scram-sha-512.sasl.jaas.config="+modules+"scram.ScramLoginModule required;",
			prefix+"oauthbearer.sasl.jaas.config="+modules+"oauthbearer.OAuthBearerLoginModule required;",
		)
	}
	if s.Certs == nil {
		return lines, nil
	}
	// Kafka wants the key and the certificate in one file.
	keyStore := filepath.Join(dir, "server.pem")
	key, keyErr := os.ReadFile(s.Certs.ServerKeyFile)
	cert, certErr := os.ReadFile(s.Certs.ServerCertFile)
	return append(lines,
		"ssl.keystore.type=PEM", "ssl.keystore.location="+filepath.ToSlash(keyStore),
		"ssl.truststore.type=PEM", "ssl.truststore.location="+filepath.ToSlash(s.Certs.CAFile),
		"listener.name.ssl.ssl.client.auth=required",
		"ssl.principal.mapping.rules=RULE:^CN=(.*)$/$1/",
	), errors.Join(keyErr, certErr, os.WriteFile(keyStore, slices.Concat(key, cert), 0o600))
}
