package secret

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"
)

// TLSFiles are the paths of a client's PEM files. Any may be empty, and Key is if Cert holds the key too.
type TLSFiles struct{ CA, Cert, Key string }

// Config returns a copy of base, which may be nil, that trusts the authorities in CA. It does not load Cert.
func (f TLSFiles) Config(base *tls.Config) (*tls.Config, error) {
	switch {
	case strings.Contains(f.CA+f.Cert+f.Key, "-----BEGIN"): // the error from opening it would quote the key
		return nil, errors.New("a TLS setting holds PEM text; give the path of a file")
	case f.Cert == "" && f.Key != "":
		return nil, errors.New("a TLS key file is set without a certificate file; set both")
	}
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	if base != nil {
		cfg = base.Clone()
	}
	if f.CA == "" {
		return cfg, nil
	}
	pem, err := PEM(f.CA)
	if err != nil {
		return nil, fmt.Errorf("read the TLS authorities, which must be PEM (keytool -exportcert -rfc converts a Java trust store): %w", err)
	}
	cfg.RootCAs = x509.NewCertPool()
	if !cfg.RootCAs.AppendCertsFromPEM(pem) {
		return nil, fmt.Errorf("%s holds no PEM certificate; convert a Java trust store with keytool -exportcert -rfc", f.CA)
	}
	return cfg, nil
}

// Certificate loads the client's certificate and its key.
func (f TLSFiles) Certificate() (*tls.Certificate, error) {
	cert, err := KeyPair(f.Cert, cmp.Or(f.Key, f.Cert))
	if err != nil {
		return nil, fmt.Errorf("load the TLS certificate %s and its key, which must be PEM and not encrypted: %w", f.Cert, err)
	}
	return &cert, nil
}
