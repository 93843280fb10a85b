package registry

import (
	"crypto/tls"
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/postroom/postroom/internal/run/secret"
)

const (
	// requestTime is how long a request goes on after its callers have stopped waiting.
	requestTime = 10 * time.Second
	maxResponse = 16 << 20
)

func connect(cfg Config) (*sr.Client, error) {
	urls, err := cfg.urls()
	if err != nil {
		return nil, err
	}
	secure, err := cfg.tls()
	if err != nil {
		return nil, err
	}
	transport := &http.Transport{
		Proxy:           http.ProxyFromEnvironment,
		DialContext:     (&net.Dialer{Timeout: max(requestTime, cfg.Timeout) / 4}).DialContext,
		TLSClientConfig: secure, IdleConnTimeout: 30 * time.Second, MaxIdleConnsPerHost: fetchSlots,
	}
	return sr.NewClient(sr.URLs(urls...), sr.UserAgent("postroom"), sr.PreReq(cfg.authorize), sr.HTTPClient(&http.Client{
		Transport: boundedBodies{transport}, Timeout: max(requestTime, cfg.Timeout),
		// A redirect is a proxy's login page, or would turn a POST into a GET.
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}))
}

// urls quotes nothing in its errors, since a URL may hold a password.
func (cfg *Config) urls() (urls []string, err error) {
	if cfg.URL == "" {
		return nil, errors.New("the URL is empty; set it, or POSTROOM_REGISTRY_URL")
	}
	for text := range strings.SplitSeq(cfg.URL, ",") {
		u, err := url.Parse(strings.TrimSpace(text))
		switch {
		case err != nil || u.Host == "" || u.Scheme != "http" && u.Scheme != "https":
			return nil, errors.New("the URL is not like https://registry.example:8081")
		case u.Scheme == "http" && (cfg.CAFile != "" || cfg.CertFile != "" || cfg.TLS != nil):
			return nil, errors.New("the URL starts with http://, so the TLS settings would not be used; write https://")
		}
		urls = append(urls, u.String())
	}
	return urls, nil
}

func (cfg *Config) authorize(req *http.Request) error {
	for name, value := range cfg.Headers {
		req.Header.Set(name, value)
	}
	if cfg.Username != "" {
		req.SetBasicAuth(cfg.Username, cfg.Password)
	}
	if cfg.Token != nil {
		token, err := cfg.Token(req.Context())
		if err != nil {
			return fmt.Errorf("get a token: %w", err)
		}
		req.Header.Set("Authorization", "Bearer "+strings.TrimSpace(token))
	}
	return nil
}

func (cfg *Config) tls() (*tls.Config, error) {
	files := secret.TLSFiles{CA: cfg.CAFile, Cert: cfg.CertFile, Key: cfg.KeyFile}
	secure, err := files.Config(cfg.TLS)
	if err != nil || cfg.CertFile == "" {
		return secure, err
	}
	secure.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return files.Certificate() }
	_, err = files.Certificate()
	return secure, err
}

// boundedBodies is there because the registry's client reads a whole response into memory.
type boundedBodies struct{ next http.RoundTripper }

func (b boundedBodies) RoundTrip(req *http.Request) (*http.Response, error) {
	resp, err := b.next.RoundTrip(req)
	if err == nil {
		resp.Body = http.MaxBytesReader(nil, resp.Body, maxResponse)
	}
	return resp, err
}
