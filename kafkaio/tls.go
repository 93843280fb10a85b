package kafkaio

import (
	"cmp"
	"crypto/tls"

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
	files := secret.TLSFiles{CA: t.CAFile, Cert: t.CertFile, Key: t.KeyFile}
	cfg, err := files.Config(t.Base)
	if err != nil {
		return nil, err
	}
	cfg.ServerName = cmp.Or(t.ServerName, cfg.ServerName, host)
	if t.CertFile != "" {
		cert, err := files.Certificate()
		if err != nil {
			return nil, err
		}
		cfg.Certificates = []tls.Certificate{*cert}
	}
	return cfg, nil
}
