package kafkaio_test

import (
	"context"
	"crypto/tls"
	"encoding/pem"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kfake"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/postroom/postroom/internal/testing/kafkatest"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/kafkaio"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// logIn reaches each broker on a new connection.
func logIn(t *testing.T, client *kafkaio.Client) error {
	brokers, err := client.Brokers(t.Context())
	for _, b := range brokers {
		if b.Err != nil {
			return b.Err
		}
	}
	return err
}

// replaceFile swaps a file whole, as a secret store's agent does.
func replaceFile(t *testing.T, path, content string) string {
	t.Helper()
	testenv.Must(t, os.WriteFile(path+".new", []byte(content), 0o600))
	testenv.Must(t, os.Rename(path+".new", path))
	return path
}

func TestNew_RefusesBadSettingsWithoutQuotingSecrets(t *testing.T) {
	notPEM := replaceFile(t, filepath.Join(t.TempDir(), "store.jks"), "hunter2")
	type s = kafkaio.SASL
	for want, cfg := range map[string]kafkaio.Config{
		"asks for SASL":            {Brokers: []string{"SASL_SSL://127.0.0.1:1"}},
		"give a positive one":      {Timeout: -1},
		"must be PLAIN":            {SASL: s{Username: "me", Password: "hunter2"}},
		"needs a username":         {SASL: s{Mechanism: "plain", Password: "hunter2"}},
		"has 0 sources":            {SASL: s{Mechanism: "plain", Username: "me"}},
		"has 2 sources":            {SASL: s{Mechanism: "oauthbearer", Password: "hunter2", PasswordCommand: "echo hunter2"}},
		"set it alone":             {SASL: s{Custom: plain.Mechanism{}, Password: "hunter2"}},
		`extension "auth"`:         {SASL: s{Mechanism: "oauthbearer", Password: "x", Extensions: map[string]string{"auth": "hunter2"}}},
		"holds no PEM certificate": {TLS: kafkaio.TLS{CAFile: notPEM}},
		"must be PEM":              {TLS: kafkaio.TLS{CertFile: notPEM}},
		"without a certificate":    {TLS: kafkaio.TLS{KeyFile: notPEM}},
		"give the path":            {TLS: kafkaio.TLS{CertFile: notPEM, KeyFile: "-----BEGIN PRIVATE KEY-----\nhunter2"}},
	} {
		if cfg.Brokers == nil {
			cfg.Brokers = []string{"127.0.0.1:1"}
		}
		_, err := kafkaio.New(cfg)
		if kafkatest.ExpectError(t, err, want); strings.Contains(err.Error(), "hunter2") {
			t.Errorf("the error quotes a secret: %v", err)
		}
	}
}

func TestConfig_PrintsNoPassword(t *testing.T) {
	cfg := kafkaio.Config{Brokers: []string{"127.0.0.1:1"}, SASL: kafkaio.SASL{Mechanism: "plain", Username: "me", Password: "hunter2"}}
	var out strings.Builder
	fmt.Fprintf(&out, "%v %+v %#v %+v", cfg, &cfg, cfg, kafkatest.ClientOf(t, cfg))
	slog.New(slog.NewJSONHandler(&out, nil)).Info("starting", "kafka", cfg)
	if strings.Contains(out.String(), "hunter2") || !strings.Contains(out.String(), `"Username":"me"`) {
		t.Error(out.String())
	}
}

func TestSASL_PasswordIsReadForEachConnection(t *testing.T) {
	t.Parallel()
	for _, mechanism := range []string{"PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"} {
		brokers := kafkatest.FakeCluster(t, kfake.EnableSASL(), kfake.Superuser(mechanism, "me", "right, = one")).ListenAddrs()
		file := filepath.Join(t.TempDir(), "password")
		for _, login := range []kafkaio.SASL{
			{PasswordFile: file},
			{PasswordCommand: "cat " + file},
			{PasswordFunc: func(context.Context) (string, error) {
				b, err := os.ReadFile(file)
				return strings.TrimSpace(string(b)), err
			}},
		} {
			login.Mechanism, login.Username = strings.ToLower(mechanism), "me"
			client := kafkatest.ClientOf(t, kafkaio.Config{Brokers: brokers, SASL: login})
			replaceFile(t, file, "hunter2\n")
			err := logIn(t, client)
			if kafkatest.ExpectError(t, err, "check the credentials"); strings.Contains(err.Error(), "hunter2") {
				t.Errorf("the error quotes the password: %v", err)
			}
			replaceFile(t, file, "right, = one\n")
			testenv.Must(t, logIn(t, client))
		}
	}
}

func TestSASL_CustomMechanismAndNone(t *testing.T) {
	t.Parallel()
	brokers := kafkatest.FakeCluster(t, kfake.EnableSASL(), kfake.Superuser("PLAIN", "me", "mine")).ListenAddrs()
	custom := kafkaio.SASL{Custom: plain.Mechanism{Username: "me", Password: "mine"}}
	testenv.Must(t, logIn(t, kafkatest.ClientOf(t, kafkaio.Config{Brokers: brokers, SASL: custom})))
	kafkatest.ExpectError(t, logIn(t, kafkatest.ClientOf(t, kafkaio.Config{Brokers: brokers})), "need SASL")
}

func TestSASL_TokenThatTheBrokerQuotesStaysHidden(t *testing.T) {
	t.Parallel()
	fake := kafkatest.FakeCluster(t)
	fake.ControlKey(kmsg.SASLHandshake.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) { return req.ResponseKind(), nil, true })
	fake.ControlKey(kmsg.SASLAuthenticate.Int16(), func(req kmsg.Request) (kmsg.Response, error, bool) {
		res := req.ResponseKind().(*kmsg.SASLAuthenticateResponse)
		res.ErrorCode, res.ErrorMessage = kerr.SaslAuthenticationFailed.Code, new(string(req.(*kmsg.SASLAuthenticateRequest).SASLAuthBytes))
		return res, nil, true
	})
	login := kafkaio.SASL{Mechanism: "OAUTHBEARER", Password: `hun"ter2`, Extensions: map[string]string{"logicalCluster": "one"}}
	err := logIn(t, kafkatest.ClientOf(t, kafkaio.Config{Brokers: fake.ListenAddrs(), SASL: login}))
	kafkatest.ExpectError(t, err, `n,,\x01auth=Bearer [hidden]\x01logicalCluster=one\x01\x01`)
}

func TestTLS_AuthorityIsCheckedAndMismatchesAreExplained(t *testing.T) {
	t.Parallel()
	web := httptest.NewTLSServer(http.NotFoundHandler()) // for its certificate
	web.Close()
	brokers := kafkatest.FakeCluster(t, kfake.TLS(&tls.Config{Certificates: web.TLS.Certificates})).ListenAddrs()
	ca := replaceFile(t, filepath.Join(t.TempDir(), "ca.pem"), string(pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: web.Certificate().Raw})))
	try := func(brokers []string, settings kafkaio.TLS) error {
		return logIn(t, kafkatest.ClientOf(t, kafkaio.Config{Brokers: brokers, TLS: settings}))
	}
	testenv.Must(t, try(brokers, kafkaio.TLS{CAFile: ca}))
	kafkatest.ExpectError(t, try([]string{"SSL://" + brokers[0]}, kafkaio.TLS{}), "unknown authority")
	kafkatest.ExpectError(t, try(brokers, kafkaio.TLS{CAFile: ca, ServerName: "other.invalid"}), "not other.invalid")
	kafkatest.ExpectError(t, try(brokers, kafkaio.TLS{}), "does it need TLS")

	notKafka := httptest.NewServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) {}))
	defer notKafka.Close()
	// The line break in the client id makes the web server answer.
	kafkatest.ExpectError(t, logIn(t, kafkatest.ClientOf(t, kafkaio.Config{Brokers: []string{notKafka.Listener.Addr().String()}, ClientID: "\n"})), "not in Kafka's protocol")
}
