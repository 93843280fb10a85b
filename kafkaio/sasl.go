package kafkaio

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/segmentio/kafka-go/sasl"

	"github.com/postroom/postroom/internal/run/secret"
	"github.com/postroom/postroom/kafkaio/internal/broker"
)

// SASL says how to log in. The zero value does not log in.
//
// Set one of the four Password fields; with OAUTHBEARER the password is the token. It is read again
// for each new connection, so that it can be replaced without a restart.
type SASL struct {
	// Mechanism is PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER, in any case.
	Mechanism string
	// Username is required, except by OAUTHBEARER.
	Username string

	Password string `json:"-"`
	// PasswordFile names a file that holds the password.
	PasswordFile string
	// PasswordCommand is a shell command that prints the password.
	PasswordCommand string `json:"-"`
	// PasswordFunc returns the password. It may be called from several goroutines at once.
	PasswordFunc func(context.Context) (string, error) `json:"-"`

	// Extensions are sent with an OAUTHBEARER token, such as Confluent Cloud's logicalCluster.
	Extensions map[string]string

	// Custom is any other mechanism, and takes the place of all the fields above. It is started for
	// each new connection, with the broker's address in [sasl.MetadataFromContext].
	Custom sasl.Mechanism `json:"-"`
}

// Format prints the settings without the password, whatever the verb.
func (s SASL) Format(f fmt.State, _ rune) {
	_, _ = fmt.Fprintf(f, "{Mechanism:%s Username:%s}", s.Mechanism, s.Username)
}

// login checks the settings. It returns nil for no login.
func (s SASL) login() (*broker.Login, error) {
	sources := 0
	if s.PasswordFunc != nil {
		sources++
	}
	if password := s.Password; password != "" {
		sources++
		s.PasswordFunc = func(context.Context) (string, error) { return password, nil }
	}
	if s.PasswordFile != "" {
		sources++
		s.PasswordFunc = secret.File(s.PasswordFile)
	}
	if s.PasswordCommand != "" {
		sources++
		s.PasswordFunc = secret.Command(s.PasswordCommand)
	}
	s.Mechanism = strings.ReplaceAll(strings.ToUpper(strings.TrimSpace(s.Mechanism)), "_", "-")
	s.Extensions = maps.Clone(s.Extensions)
	unset := s.Mechanism == "" && s.Username == "" && sources == 0 && len(s.Extensions) == 0

	switch {
	case s.Custom != nil && unset:
		return &broker.Login{Custom: s.Custom}, nil
	case s.Custom != nil:
		return nil, errors.New("a custom SASL mechanism is set beside other SASL settings; set it alone")
	case unset:
		return nil, nil
	case !slices.Contains([]string{broker.Plain, broker.SCRAM256, broker.SCRAM512, broker.OAuth}, s.Mechanism):
		return nil, errors.New("the SASL mechanism must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
	case sources != 1:
		return nil, fmt.Errorf("SASL %s has %d sources for its password or token; give exactly one: a value, a file or a command", s.Mechanism, sources)
	case s.Mechanism != broker.OAuth && s.Username == "":
		return nil, fmt.Errorf("SASL %s needs a username", s.Mechanism)
	case s.Mechanism != broker.OAuth && len(s.Extensions) > 0:
		return nil, errors.New("SASL extensions work only with OAUTHBEARER")
	}
	for name, value := range s.Extensions {
		notLetter := func(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') }
		if name == "" || name == "auth" || strings.ContainsFunc(name, notLetter) || strings.Contains(value, "\x01") {
			return nil, fmt.Errorf("SASL extension %q is not allowed; a name is letters only, and not auth, and a value is text", name)
		}
	}
	return &broker.Login{Mechanism: s.Mechanism, Username: s.Username, Password: s.PasswordFunc, Extensions: s.Extensions}, nil
}
