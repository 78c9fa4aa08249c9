package kafkaprops

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"reflect"
	"strings"

	"github.com/aloestream/aloe/kafka"
	"github.com/aloestream/aloe/kafka/internal/fault"
	"github.com/aloestream/aloe/stream/broker"
)

func (f *file) readTLS() kafka.TLS {
	t := kafka.TLS{Enabled: true, Base: new(tls.Config)}
	// A store's format is told from its content, and Go chooses among the allowed versions.
	f.take("ssl.truststore.type")
	f.take("ssl.keystore.type")
	f.take("ssl.protocol")
	f.readVersions(t.Base)
	f.readAuthorities(&t)
	f.readIdentity(t.Base)
	f.readVerification(t)
	if reflect.ValueOf(t.Base).Elem().IsZero() {
		t.Base = nil
	}
	return t
}

func (f *file) readVersions(base *tls.Config) {
	s := f.take("ssl.enabled.protocols")
	switch v12, v13 := strings.Contains(s.value, "TLSv1.2"), strings.Contains(s.value, "TLSv1.3"); {
	case s.value == "", v12 && v13:
	case v12:
		base.MaxVersion = tls.VersionTLS12
	case v13:
		base.MinVersion = tls.VersionTLS13
	default:
		f.refuse(s.name, "has neither TLSv1.2 nor TLSv1.3")
	}
}

// content returns the text of an inline setting, or of the file that a location names.
func (s setting) content() ([]byte, error) {
	if !strings.HasSuffix(s.name, ".location") {
		return []byte(s.value), nil
	}
	if strings.Contains(s.value, pemBegin) { // The error of ReadFile would print it.
		return nil, errors.New("takes the name of a file, and not its PEM text")
	}
	return broker.ReadSettings(s.value)
}

func (f *file) readAuthorities(t *kafka.TLS) {
	password := f.take("ssl.truststore.password").value
	s := f.take("ssl.truststore.location", "ssl.truststore.certificates", "ssl.ca.location", "ssl.ca.pem")
	if s.value == "" || s == (setting{"ssl.ca.location", "probe"}) {
		return
	}
	data, err := s.content()
	if err == nil && isPEM(data) && strings.HasSuffix(s.name, ".location") {
		t.CAFile = s.value
		_, err = t.Load("")
	} else if err == nil {
		t.Base.RootCAs, err = decodeAuthorities(data, password)
	}
	if err != nil {
		f.refuse(s.name, "%w", err)
	}
}

// readIdentity has the client's certificate read for each connection, so that it can be renewed.
func (f *file) readIdentity(base *tls.Config) {
	storePassword, keyPassword := f.take("ssl.keystore.password").value, f.take("ssl.key.password").value
	var parts []setting
	var names []string
	for _, s := range []setting{
		f.take("ssl.keystore.location"),
		f.take("ssl.keystore.certificate.chain", "ssl.certificate.location", "ssl.certificate.pem"),
		f.take("ssl.keystore.key", "ssl.key.location", "ssl.key.pem"),
	} {
		if s.value != "" {
			parts, names = append(parts, s), append(names, s.name)
		}
	}
	if len(parts) == 0 {
		return
	}
	name := strings.Join(names, " and ")
	if len(parts) > 1 && names[0] == "ssl.keystore.location" {
		f.refuse(name, "give either a key store, or a certificate and its key")
		return
	}
	load := func() (*tls.Certificate, error) {
		var store keyStore
		for _, part := range parts {
			data, err := part.content()
			if err == nil && isPEM(data) {
				err = store.addPEM(data, cmp.Or(keyPassword, storePassword))
			} else if err == nil {
				err = store.addPKCS12(data, cmp.Or(storePassword, keyPassword))
			}
			if err != nil {
				return nil, err
			}
		}
		return store.identity()
	}
	if _, err := load(); err != nil {
		f.refuse(name, "%w", err)
	}
	base.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		identity, err := load()
		if err != nil {
			return nil, fault.WrapCredentialError(fmt.Errorf("%s: %w", name, err))
		}
		return identity, nil
	}
}

// readVerification relaxes the check of the broker's certificate, if the file asks for that.
func (f *file) readVerification(t kafka.TLS) {
	hostCheck, anyCheck := f.take("ssl.endpoint.identification.algorithm"), f.take("enable.ssl.certificate.verification")
	switch strings.ToLower(anyCheck.value) {
	case "", "true":
	case "false":
		t.Base.InsecureSkipVerify = true
		return
	default:
		f.refuse(anyCheck.name, "is neither true nor false")
	}
	switch algorithm := strings.ToLower(hostCheck.value); {
	case hostCheck.name == "", algorithm == "https":
	case algorithm == "", algorithm == "none":
		// Go cannot skip the check of the host alone, so the chain is checked here.
		t.Base.InsecureSkipVerify = true
		t.Base.VerifyConnection = func(state tls.ConnectionState) error { return verifyChain(t, state.PeerCertificates) }
	default:
		f.refuse(hostCheck.name, "is not https, none or empty")
	}
}

func verifyChain(t kafka.TLS, chain []*x509.Certificate) error {
	config, err := t.Load("")
	if err != nil {
		return fault.WrapCredentialError(err)
	}
	if _, err := chain[0].Verify(x509.VerifyOptions{Roots: config.RootCAs, Intermediates: poolOf(chain[1:])}); err != nil {
		return &tls.CertificateVerificationError{UnverifiedCertificates: chain, Err: err}
	}
	return nil
}
