package secret

import (
	"crypto/tls"

	"github.com/postroom/postroom/internal/wire/textfile"
)

const maxPEM = 16 << 20

// PEM reads a file of certificates or keys.
func PEM(path string) ([]byte, error) { return textfile.Read(path, maxPEM) }

// KeyPair is [tls.LoadX509KeyPair] for files that an editor may have saved.
func KeyPair(certFile, keyFile string) (tls.Certificate, error) {
	cert, err := PEM(certFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := PEM(keyFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	return tls.X509KeyPair(cert, key)
}
