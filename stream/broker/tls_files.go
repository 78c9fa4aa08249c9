package broker

import (
	"bytes"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
)

func loadIdentity(certFile, keyFile string) (tls.Certificate, error) {
	cert, err := readPEM(certFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := readPEM(keyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	identity, err := tls.X509KeyPair(cert, key)
	if err != nil && (bytes.Contains(key, []byte("BEGIN ENCRYPTED")) || bytes.Contains(key, []byte("4,ENCRYPTED"))) {
		err = errors.New(`the key is encrypted; decrypt it with "openssl pkey -in FILE -out key.pem"`)
	}
	return identity, err
}

func loadAuthorities(file string) (*x509.CertPool, error) {
	text, err := readPEM(file)
	if err != nil {
		return nil, err
	}
	pool := x509.NewCertPool()
	if !pool.AppendCertsFromPEM(text) {
		return nil, fmt.Errorf("%q holds no PEM certificate", file)
	}
	return pool, nil
}

// readPEM returns a file's text. If the file has another format that certificates come in, the
// error says how to convert it.
func readPEM(file string) ([]byte, error) {
	data, err := ReadSettings(file)
	if err != nil {
		return nil, err
	}
	begins := func(magic string) bool { return bytes.HasPrefix(data, []byte(magic)) }
	switch {
	case begins("\xfe\xed\xfe\xed"), begins("\xce\xce\xce\xce"):
		return nil, fmt.Errorf(`%q is a JKS store and not PEM; convert it with "keytool -importkeystore -srckeystore FILE `+
			`-destkeystore store.p12 -deststoretype PKCS12" and then "openssl pkcs12 -in store.p12 -nodes -out store.pem"`, file)
	case begins("\x30\x80"), begins("\x30\x81"), begins("\x30\x82"), begins("\x30\x83"):
		return nil, fmt.Errorf(`%q is not PEM; convert a PKCS#12 store with "openssl pkcs12 -in FILE -nodes -out store.pem", `+
			`a DER certificate with "openssl x509 -inform der -in FILE -out cert.pem", `+
			`or a DER key with "openssl pkey -inform der -in FILE -out key.pem"`, file)
	case begins("\xff\xfe"), begins("\xfe\xff"):
		return nil, fmt.Errorf("%q is in UTF-16; save it as UTF-8", file)
	}
	// A byte order mark hides the block after it, also where files were joined into a bundle.
	return bytes.ReplaceAll(data, []byte("\uFEFF"), nil), nil
}
