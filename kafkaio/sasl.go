package kafkaio

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/xdg-go/scram"

	"github.com/postroom/postroom/internal/run/secret"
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

const (
	mechPlain    = "PLAIN"
	mechSCRAM256 = "SCRAM-SHA-256"
	mechSCRAM512 = "SCRAM-SHA-512"
	mechOAuth    = "OAUTHBEARER"
)

// checked returns a copy whose PasswordFunc stands for all four sources, or nil for no login.
func (s SASL) checked() (*SASL, error) {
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
		return &s, nil
	case s.Custom != nil:
		return nil, errors.New("a custom SASL mechanism is set beside other SASL settings; set it alone")
	case unset:
		return nil, nil
	case !slices.Contains([]string{mechPlain, mechSCRAM256, mechSCRAM512, mechOAuth}, s.Mechanism):
		return nil, errors.New("the SASL mechanism must be PLAIN, SCRAM-SHA-256, SCRAM-SHA-512 or OAUTHBEARER")
	case sources != 1:
		return nil, fmt.Errorf("SASL %s has %d sources for its password or token; give exactly one: a value, a file or a command", s.Mechanism, sources)
	case s.Mechanism != mechOAuth && s.Username == "":
		return nil, fmt.Errorf("SASL %s needs a username", s.Mechanism)
	case s.Mechanism != mechOAuth && len(s.Extensions) > 0:
		return nil, errors.New("SASL extensions work only with OAUTHBEARER")
	}
	for name, value := range s.Extensions {
		notLetter := func(r rune) bool { return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') }
		if name == "" || name == "auth" || strings.ContainsFunc(name, notLetter) || strings.Contains(value, "\x01") {
			return nil, fmt.Errorf("SASL extension %q is not allowed; a name is letters only, and not auth, and a value is text", name)
		}
	}
	return &s, nil
}

// mechanism reads the password afresh. It returns that too, to be kept out of errors.
func (s *SASL) mechanism(ctx context.Context) (sasl.Mechanism, string, error) {
	if s.Custom != nil {
		return s.Custom, "", nil
	}
	password, err := s.PasswordFunc(ctx)
	if err != nil {
		return nil, "", fmt.Errorf("get the SASL password: %w", err)
	}
	if password == "" || strings.ContainsAny(password, "\x00\x01") {
		return nil, "", errors.New("the SASL password is empty, or holds control bytes")
	}
	switch s.Mechanism {
	case mechPlain:
		return plain.Mechanism{Username: s.Username, Password: password}, password, nil
	case mechOAuth:
		return bearer{token: password, extensions: s.Extensions}, password, nil
	}
	hash := scram.SHA256
	if s.Mechanism == mechSCRAM512 {
		hash = scram.SHA512
	}
	// Kafka hashes a password as it is, without SASLprep.
	client, err := hash.NewClientUnprepped(s.Username, password, "")
	if err != nil {
		return nil, "", redact(err, password)
	}
	return scramLogin{s.Mechanism, client.NewConversation()}, password, nil
}

// scramLogin is one SCRAM conversation.
type scramLogin struct {
	name string
	talk *scram.ClientConversation
}

func (s scramLogin) Name() string { return s.name }

func (s scramLogin) Start(context.Context) (sasl.StateMachine, []byte, error) {
	first, err := s.talk.Step("")
	return s, []byte(first), err
}

func (s scramLogin) Next(_ context.Context, challenge []byte) (bool, []byte, error) {
	reply, err := s.talk.Step(string(challenge))
	return s.talk.Done(), []byte(reply), err
}

// bearer is OAUTHBEARER (RFC 7628).
type bearer struct {
	token      string
	extensions map[string]string
}

func (bearer) Name() string { return mechOAuth }

func (b bearer) Start(context.Context) (sasl.StateMachine, []byte, error) {
	first := []byte("n,,\x01auth=Bearer " + b.token + "\x01")
	for _, name := range slices.Sorted(maps.Keys(b.extensions)) {
		first = append(first, name+"="+b.extensions[name]+"\x01"...)
	}
	return b, append(first, 1), nil
}

func (bearer) Next(_ context.Context, challenge []byte) (bool, []byte, error) {
	if len(challenge) > 0 {
		return false, nil, fmt.Errorf("the token was refused: %q", challenge)
	}
	return true, nil, nil
}

// redact takes password out of err, in case a broker or a library quoted it.
func redact(err error, password string) error {
	if password == "" {
		return err
	}
	quoted := strconv.Quote(password)
	hidden := strings.NewReplacer(quoted[1:len(quoted)-1], "[hidden]", password, "[hidden]").Replace(err.Error())
	if hidden == err.Error() {
		return err
	}
	code, _ := errors.AsType[kafka.Error](err)
	return redacted{hidden, cmp.Or(code, kafka.SASLAuthenticationFailed)}
}

// redacted keeps an error's code, and nothing that could show its first text.
type redacted struct {
	text string
	code kafka.Error
}

func (r redacted) Error() string { return r.text }
func (r redacted) Unwrap() error { return r.code }
