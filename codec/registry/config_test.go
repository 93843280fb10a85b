package registry

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/outbox"
)

func TestNewNamesTheFaultySetting(t *testing.T) {
	for words, cfg := range map[string]Config{
		"URL is empty":       {},
		"not like":           {URL: "user:SECRET@registry:8081"},
		"write https://":     {URL: "http://127.0.0.1", CAFile: "ca.pem"},
		"holds PEM text":     {URL: "https://127.0.0.1", CertFile: "-----BEGIN SECRET"},
		"without a username": {URL: "http://127.0.0.1", Password: "SECRET"},
		"subject strategy":   {URL: "http://127.0.0.1", KeySubjects: "TopicNameStrategy"},
		"TopicPrefix":        {URL: "http://127.0.0.1", TopicPrefix: "a b"},
		"negative":           {URL: "http://127.0.0.1", Timeout: -1},
	} {
		_, err := New(cfg)
		wantError(t, err, nil, words)
	}
}

func TestMutualTLSAndATokenFromFilesAsPeopleSaveThem(t *testing.T) {
	t.Parallel()
	f := newFakeRegistry(t)
	id := f.add("s", sr.TypeAvro, `"int"`)
	f.do(func(w http.ResponseWriter, r *http.Request) bool {
		if r.Header.Get("Authorization") == "Bearer token" {
			return false
		}
		w.WriteHeader(http.StatusUnauthorized)
		return true
	})
	server := httptest.NewUnstartedServer(f.Handler())
	server.TLS, server.Config.ErrorLog = &tls.Config{ClientAuth: tls.RequireAnyClientCert}, log.New(io.Discard, "", 0)
	server.StartTLS()
	defer server.Close()
	key, err := x509.MarshalPKCS8PrivateKey(server.TLS.Certificates[0].PrivateKey)
	testenv.Must(t, err)

	env := map[string]string{"POSTROOM_REGISTRY_URL": server.URL}
	read := func() error {
		cfg := ConfigFromEnv(func(name string) string { return env[name] })
		cfg.Timeout = time.Minute
		c, err := New(cfg)
		testenv.Must(t, err)
		return readNumber(t.Context(), c, id)
	}
	save := func(name string, content []byte) {
		path := filepath.Join(t.TempDir(), name)
		testenv.Must(t, os.WriteFile(path, []byte("\ufeff"+strings.ReplaceAll(string(content), "\n", "\r\n")), 0o600))
		env["POSTROOM_REGISTRY_"+name] = path
	}
	cert := pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: server.Certificate().Raw})
	wantError(t, read(), outbox.ErrUnavailable, "unknown authority")
	save("CA", cert)
	wantError(t, read(), outbox.ErrUnavailable, "")
	save("CERT", cert)
	save("KEY", pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: key}))
	wantError(t, read(), outbox.ErrUnavailable, "401")
	save("TOKEN_FILE", []byte("token\n"))
	testenv.Must(t, read())
}

func TestASecondURLIsTriedAndAPasswordInOneIsNotShown(t *testing.T) {
	t.Parallel()
	gone, f := newFakeRegistry(t), newFakeRegistry(t)
	id := f.add("s", sr.TypeAvro, `"int"`)
	gone.dropConnections()
	first := strings.Replace(gone.URL(), "//", "//user:SECRET@", 1)
	c, err := New(Config{URL: first, Timeout: time.Minute})
	testenv.Must(t, err)
	wantError(t, readNumber(t.Context(), c, id), outbox.ErrUnavailable, "user")
	c, err = New(Config{URL: first + ", " + f.URL(), Timeout: time.Minute})
	testenv.Must(t, err)
	testenv.Must(t, readNumber(t.Context(), c, id))
}
