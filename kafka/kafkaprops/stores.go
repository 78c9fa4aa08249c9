package kafkaprops

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"encoding/pem"
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/youmark/pkcs8"
	"software.sslmate.com/src/go-pkcs12"
)

const (
	pemBegin      = "-----BEGIN"
	howToDecrypt  = `decrypt it with "openssl pkey -in FILE -out key.pem"`
	howToUnpack   = `convert it with "openssl pkcs12 -in FILE -nodes -out store.pem"`
	howToLeaveJKS = `convert it with "keytool -importkeystore -srckeystore FILE -destkeystore store.p12 -deststoretype PKCS12"`
)

// pemBlock also matches PEM that has lost its line breaks, as a value of several lines does.
var pemBlock = regexp.MustCompile(`(?s)-----BEGIN ([A-Z0-9 ]+)-----(.*?)-----END [A-Z0-9 ]+-----`)

func isPEM(data []byte) bool { return bytes.Contains(data, []byte(pemBegin)) }

// keyStore collects certificates and private keys, whatever format they come in.
type keyStore struct {
	certificates []*x509.Certificate
	keys         []*pem.Block
}

func (s *keyStore) addPEM(text []byte, password string) error {
	blocks := pemBlock.FindAllStringSubmatch(string(text), -1)
	if len(blocks) != bytes.Count(text, []byte(pemBegin)) {
		return errors.New("a PEM block has no end")
	}
	for _, block := range blocks {
		label, body := block[1], block[2]
		if strings.Contains(body, "4,ENCRYPTED") {
			return errors.New("the key has OpenSSL's traditional encryption; " + howToDecrypt)
		}
		der, err := base64.StdEncoding.DecodeString(strings.Join(strings.Fields(body), ""))
		switch {
		case err != nil:
			err = errors.New("a PEM block is not base64")
		case label == "CERTIFICATE":
			var certificates []*x509.Certificate
			certificates, err = x509.ParseCertificates(der)
			s.certificates = append(s.certificates, certificates...)
		case label == "ENCRYPTED PRIVATE KEY":
			err = s.addEncryptedKey(der, password)
		case strings.HasSuffix(label, "PRIVATE KEY"):
			s.keys = append(s.keys, &pem.Block{Type: label, Bytes: der})
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func (s *keyStore) addEncryptedKey(der []byte, password string) (err error) {
	if password == "" {
		return errors.New("the key is encrypted, and ssl.key.password is not set")
	}
	defer func() {
		if recover() != nil { // The library does not check the lengths that it gives to the cipher.
			err = errors.New("the encrypted key is damaged")
		}
	}()
	key, _, err := pkcs8.ParsePrivateKey(der, []byte(password))
	if err != nil {
		return fmt.Errorf("%w; check ssl.key.password, or %s", err, howToDecrypt)
	}
	return s.addKey(key)
}

func (s *keyStore) addKey(key any) error {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	s.keys = append(s.keys, &pem.Block{Type: "PRIVATE KEY", Bytes: der})
	return err
}

func (s *keyStore) addPKCS12(data []byte, password string) error {
	key, first, rest, err := pkcs12.DecodeChain(data, password)
	if err != nil {
		return explainStore(data, err)
	}
	s.certificates = append(append(s.certificates, first), rest...)
	return s.addKey(key)
}

// explainStore says what to do about data that could not be read as PKCS#12.
func explainStore(data []byte, err error) error {
	switch {
	case bytes.HasPrefix(data, []byte("\xfe\xed\xfe\xed")), bytes.HasPrefix(data, []byte("\xce\xce\xce\xce")):
		return errors.New("is a JKS store; " + howToLeaveJKS)
	case !bytes.HasPrefix(data, []byte{0x30}):
		return errors.New("is neither PEM in UTF-8 nor PKCS#12")
	case errors.Is(err, pkcs12.ErrIncorrectPassword):
		return errors.New("the store's password is missing or wrong")
	}
	return fmt.Errorf("%w; if it is a PKCS#12 store, %s", err, howToUnpack)
}

// identity returns the key with its certificate, followed by that certificate's issuers. A store
// may list them in any order, and among other authorities.
func (s *keyStore) identity() (*tls.Certificate, error) {
	if len(s.keys) != 1 {
		return nil, fmt.Errorf("there must be one private key, and there are %d", len(s.keys))
	}
	err := errors.New("there is no certificate for the key")
	for _, leaf := range s.certificates {
		var identity tls.Certificate
		identity, err = tls.X509KeyPair(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: leaf.Raw}), pem.EncodeToMemory(s.keys[0]))
		if err != nil {
			continue
		}
		for last := leaf; ; {
			issuer := slices.IndexFunc(s.certificates, func(c *x509.Certificate) bool {
				listed := slices.ContainsFunc(identity.Certificate, func(raw []byte) bool { return bytes.Equal(raw, c.Raw) })
				return !listed && bytes.Equal(c.RawSubject, last.RawIssuer)
			})
			if issuer < 0 {
				return &identity, nil
			}
			last = s.certificates[issuer]
			identity.Certificate = append(identity.Certificate, last.Raw)
		}
	}
	return nil, err
}

// decodeAuthorities reads PEM, a PKCS#12 trust store, or a key store that serves as one too.
func decodeAuthorities(data []byte, password string) (*x509.CertPool, error) {
	var store keyStore
	var err error
	if isPEM(data) {
		err = store.addPEM(data, password)
	} else if store.certificates, err = pkcs12.DecodeTrustStore(data, password); err != nil {
		err = store.addPKCS12(data, password)
	}
	if err == nil && len(store.certificates) == 0 {
		err = errors.New("holds no certificate")
	}
	return poolOf(store.certificates), err
}

func poolOf(certificates []*x509.Certificate) *x509.CertPool {
	pool := x509.NewCertPool()
	for _, certificate := range certificates {
		pool.AddCert(certificate)
	}
	return pool
}
