package stack

import (
	"context"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
)

// The login of a secure Kafka, for PLAIN and at first for SCRAM.
const (
	KafkaUser     = "postroom"
	KafkaPassword = "loopback-only"
)

// SASLBrokers returns the addresses with TLS and PLAIN, SCRAM or OAUTHBEARER.
func (k *Kafka) SASLBrokers() []string { return k.each(func(n *KafkaNode) string { return n.sasl }) }

// MutualTLSBrokers returns the addresses that need a certificate from [Kafka.ClientCertificate].
func (k *Kafka) MutualTLSBrokers() []string {
	return k.each(func(n *KafkaNode) string { return n.mutual })
}

// CAFile is the authority that signed the brokers' certificate.
func (k *Kafka) CAFile() string { return filepath.Join(k.dir, "ca.pem") }

// ClientCertificate returns a key and a certificate for the user CN=name, in one PEM text.
func (k *Kafka) ClientCertificate(name string, expires time.Time) ([]byte, error) {
	return k.authority.issue(name, expires)
}

// KafkaToken returns an unsigned OAUTHBEARER token, which a secure Kafka accepts until it expires.
func KafkaToken(user string, expires time.Time) string {
	encode := base64.RawURLEncoding.EncodeToString
	claims := fmt.Appendf(nil, `{"sub":%q,"exp":%.3f}`, user, float64(expires.UnixMilli())/1000)
	return encode([]byte(`{"alg":"none"}`)) + "." + encode(claims) + "."
}

// SetSCRAMPassword makes a user, or changes its password. Brokers learn of it a moment later.
func (k *Kafka) SetSCRAMPassword(ctx context.Context, user, password string) error {
	// One request may change a user only once.
	for _, mechanism := range []kadm.ScramMechanism{kadm.ScramSha256, kadm.ScramSha512} {
		err := k.Nodes[0].admin(ctx, func(ctx context.Context, admin *kadm.Client) error {
			change := kadm.UpsertSCRAM{User: user, Mechanism: mechanism, Iterations: 4096, Password: password}
			changed, err := admin.AlterUserSCRAMs(ctx, nil, []kadm.UpsertSCRAM{change})
			if err != nil {
				return err
			}
			return changed.Error()
		})
		if err != nil {
			return fmt.Errorf("set the password of %s: %w", user, err)
		}
	}
	return nil
}

func (n *KafkaNode) addSecureListeners(p map[string]string) {
	const (
		module = "org.apache.kafka.common.security."
		scram  = module + "scram.ScramLoginModule required;"
	)
	listeners := ",SECURE://" + n.sasl + ",MUTUAL://" + n.mutual
	p["listeners"] += listeners
	p["advertised.listeners"] += listeners
	maps.Copy(p, map[string]string{
		"ssl.keystore.type":                    "PEM",
		"ssl.keystore.location":                filepath.Join(n.cluster.dir, "broker.pem"),
		"ssl.truststore.type":                  "PEM",
		"ssl.truststore.location":              n.cluster.CAFile(),
		"listener.name.mutual.ssl.client.auth": "required",
		"sasl.enabled.mechanisms":              "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",

		"listener.name.secure.plain.sasl.jaas.config":         module + `plain.PlainLoginModule required user_` + KafkaUser + `="` + KafkaPassword + `";`,
		"listener.name.secure.scram-sha-256.sasl.jaas.config": scram,
		"listener.name.secure.scram-sha-512.sasl.jaas.config": scram,
		"listener.name.secure.oauthbearer.sasl.jaas.config":   module + `oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";`,
	})
}

// An authority signs certificates for one cluster.
type authority struct {
	cert *x509.Certificate
	key  *ecdsa.PrivateKey
}

func (k *Kafka) makeCertificates() error {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return err
	}
	expires := time.Now().AddDate(0, 1, 0)
	template := certificateFor("Postroom test authority", expires)
	template.IsCA, template.BasicConstraintsValid, template.KeyUsage = true, true, x509.KeyUsageCertSign
	der, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	if err != nil {
		return err
	}
	cert, err := x509.ParseCertificate(der)
	if err != nil {
		return err
	}
	k.authority = &authority{cert, key}
	if err := os.WriteFile(k.CAFile(), encodePEM("CERTIFICATE", der), 0o600); err != nil {
		return err
	}
	broker, err := k.authority.issue("broker", expires)
	if err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(k.dir, "broker.pem"), broker, 0o600)
}

func (a *authority) issue(name string, expires time.Time) ([]byte, error) {
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	if err != nil {
		return nil, err
	}
	template := certificateFor(name, expires)
	template.IPAddresses = []net.IP{net.IPv4(127, 0, 0, 1)}
	der, err := x509.CreateCertificate(rand.Reader, template, a.cert, key.Public(), a.key)
	if err != nil {
		return nil, err
	}
	keyDER, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return append(encodePEM("PRIVATE KEY", keyDER), encodePEM("CERTIFICATE", der)...), nil
}

func certificateFor(name string, expires time.Time) *x509.Certificate {
	return &x509.Certificate{
		Subject:   pkix.Name{CommonName: name},
		NotBefore: time.Now().AddDate(0, 0, -1),
		NotAfter:  expires,
		KeyUsage:  x509.KeyUsageDigitalSignature,
	}
}

func encodePEM(kind string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: kind, Bytes: der})
}
