package kafkaio

import (
	"cmp"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"strings"

	"github.com/postroom/postroom/internal/run/secret"
)

// TLS says how to encrypt connections. Setting any field turns it on. The files are PEM, and are
// read again for each new connection, so that certificates can be replaced without a restart.
type TLS struct {
	// Enabled turns TLS on with the system's certificate authorities.
	Enabled bool
	// CAFile holds the authorities to trust in place of the system's.
	CAFile string
	// CertFile and KeyFile are the client's certificate and key, for mutual TLS.
	// KeyFile may be empty if CertFile holds both.
	CertFile, KeyFile string
	// ServerName is the name to expect in the brokers' certificates. Empty means each one's host.
	ServerName string
	// Base is for whatever the other fields cannot say. They are applied to a copy of it.
	Base *tls.Config
}

func (t TLS) wanted() bool { return t != TLS{} }

func (t *TLS) load(host string) (*tls.Config, error) {
	cfg := &tls.Config{MinVersion: tls.VersionTLS12}
	if t.Base != nil {
		cfg = t.Base.Clone()
	}
	cfg.ServerName = cmp.Or(t.ServerName, cfg.ServerName, host)
	for _, path := range []string{t.CAFile, t.CertFile, t.KeyFile} {
		if strings.Contains(path, "-----BEGIN") { // the error from opening it would quote the key
			return nil, errors.New("a TLS setting holds PEM text; give the path of a file")
		}
	}
	if t.CAFile != "" {
		pem, err := secret.PEM(t.CAFile)
		if err != nil {
			return nil, fmt.Errorf("read the TLS authorities, which must be PEM (keytool -exportcert -rfc converts a Java trust store): %w", err)
		}
		cfg.RootCAs = x509.NewCertPool()
		if !cfg.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("%s holds no PEM certificate; convert a Java trust store with keytool -exportcert -rfc", t.CAFile)
		}
	}
	if t.CertFile == "" {
		if t.KeyFile != "" {
			return nil, errors.New("a TLS key file is set without a certificate file; set both")
		}
		return cfg, nil
	}
	cert, err := secret.KeyPair(t.CertFile, cmp.Or(t.KeyFile, t.CertFile))
	if err != nil {
		return nil, fmt.Errorf("load the TLS certificate %s and its key, which must be PEM and not encrypted: %w", t.CertFile, err)
	}
	cfg.Certificates = []tls.Certificate{cert}
	return cfg, nil
}
