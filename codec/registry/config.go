package registry

import (
	"cmp"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"maps"
	"time"

	"github.com/twmb/franz-go/pkg/sr"

	"github.com/postroom/postroom/internal/run/secret"
	"github.com/postroom/postroom/internal/wire"
)

// Config tunes a [Client]. Only URL is required.
type Config struct {
	// URL is the registry's, such as "https://registry.example:8081".
	// In a comma-separated list, each is tried if the one before cannot be reached.
	URL string
	// Username and Password are for basic authentication.
	Username, Password string
	// Token returns a bearer token. It is called for each request, so the token may rotate.
	Token func(context.Context) (string, error)
	// Headers are sent with each request.
	Headers map[string]string

	// CAFile holds the authorities to trust in place of the system's, as PEM.
	CAFile string
	// CertFile and KeyFile are the client's certificate and key, for mutual TLS. They are read
	// again for each new connection. KeyFile may be empty if CertFile holds both.
	CertFile, KeyFile string
	// TLS is for whatever those fields cannot say. They are applied to a copy of it.
	TLS *tls.Config

	// Subjects names the subjects of payloads, and KeySubjects those of keys. Empty means [ByTopic].
	Subjects, KeySubjects Strategy
	// TopicPrefix is the outbox's and the inbox's. Subjects are named after Kafka's topics, which start with it.
	TopicPrefix string
	// AutoRegister registers a schema that the registry lacks when its event is first published.
	// Otherwise publishing that event fails.
	AutoRegister bool
	// AcceptInvalidJSON reads a JSON payload without checking it against its writer's schema.
	AcceptInvalidJSON bool

	// Timeout is how long an event waits for the registry. Zero means 2s. A later answer is still kept for the next event.
	Timeout time.Duration
	// CacheSchemas and CacheBytes bound the writers' schemas that are kept, by their number and the size of
	// their text. The one that was used longest ago makes room. Zero means 1,000 and 8 MiB.
	CacheSchemas, CacheBytes int
}

// ConfigFromEnv returns what the variables POSTROOM_REGISTRY_URL, _USERNAME, _PASSWORD, _TOKEN,
// _TOKEN_FILE, _CA, _CERT and _KEY say. Pass it [os.Getenv]. The token's file is read for each request.
func ConfigFromEnv(getenv func(string) string) Config {
	get := func(name string) string { return getenv("POSTROOM_REGISTRY_" + name) }
	cfg := Config{
		URL: get("URL"), Username: get("USERNAME"), Password: get("PASSWORD"),
		CAFile: get("CA"), CertFile: get("CERT"), KeyFile: get("KEY"),
	}
	if file := get("TOKEN_FILE"); file != "" {
		cfg.Token = secret.File(file)
	} else if token := get("TOKEN"); token != "" {
		cfg.Token = func(context.Context) (string, error) { return token, nil }
	}
	return cfg
}

// A Client talks to one registry. It is safe for concurrent use; share one, so that its cache is shared.
type Client struct {
	cfg    Config
	api    *sr.Client
	outage outage

	// The three caches are apart, so that nothing that is consumed can evict what a publisher needs.
	writers *fetched[schemaID, *schema]
	frames  *fetched[subjectSchema, []byte]
	owns    *cache[ownKey, *own]
	// loaded holds the ids under each subject that was loaded at start, oldest first.
	loaded *cache[string, []int]
	// slots bounds the requests for writers' schemas.
	slots chan struct{}
}

// maxOwn bounds the program's own schemas and subjects that are kept.
const maxOwn = 10_000

// New checks cfg and reads its TLS files. It does not contact the registry.
func New(cfg Config) (*Client, error) {
	if err := cfg.check(); err != nil {
		return nil, fmt.Errorf("registry: %w", err)
	}
	cfg.Headers = maps.Clone(cfg.Headers)
	cfg.Subjects, cfg.KeySubjects = cmp.Or(cfg.Subjects, ByTopic), cmp.Or(cfg.KeySubjects, ByTopic)
	cfg.Timeout = cmp.Or(cfg.Timeout, 2*time.Second)
	api, err := connect(cfg)
	if err != nil {
		return nil, fmt.Errorf("registry: %w", err)
	}
	return &Client{
		cfg: cfg, api: api,
		writers: newFetched[schemaID, *schema](cmp.Or(cfg.CacheSchemas, 1000), cmp.Or(cfg.CacheBytes, 8<<20)),
		frames:  newFetched[subjectSchema, []byte](maxOwn, 0),
		owns:    newCache[ownKey, *own](maxOwn, 0),
		loaded:  newCache[string, []int](maxOwn, 0),
		slots:   make(chan struct{}, fetchSlots),
	}, nil
}

func (cfg *Config) check() error {
	switch {
	case cfg.Timeout < 0 || cfg.CacheSchemas < 0 || cfg.CacheBytes < 0:
		return errors.New("none of Timeout, CacheSchemas and CacheBytes may be negative")
	case cfg.Token != nil && cfg.Username != "":
		return errors.New("both a username and a token are set; choose one")
	case cfg.Password != "" && cfg.Username == "":
		return errors.New("a password is set without a username")
	}
	if err := wire.Prefix(cfg.TopicPrefix).Check(); err != nil {
		return fmt.Errorf("TopicPrefix %w", err)
	}
	_, values := ParseStrategy(string(cfg.Subjects))
	_, keys := ParseStrategy(string(cfg.KeySubjects))
	return cmp.Or(values, keys)
}
