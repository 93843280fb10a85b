package broker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/segmentio/kafka-go"
	"github.com/segmentio/kafka-go/protocol/saslauthenticate"
	"github.com/segmentio/kafka-go/protocol/saslhandshake"
	"github.com/segmentio/kafka-go/sasl"
	"github.com/segmentio/kafka-go/sasl/plain"
	"github.com/xdg-go/scram"
)

// The SASL mechanisms that a [Login] can name.
const (
	Plain    = "PLAIN"
	SCRAM256 = "SCRAM-SHA-256"
	SCRAM512 = "SCRAM-SHA-512"
	OAuth    = "OAUTHBEARER"
)

// A Login holds checked SASL settings: either Custom, or the other fields.
type Login struct {
	Mechanism, Username string
	Password            func(context.Context) (string, error)
	Extensions          map[string]string
	Custom              sasl.Mechanism
}

func (cn *conn) logIn(ctx context.Context, settings *Login) error {
	mechanism, password, err := settings.mechanism(ctx)
	if err != nil {
		return err
	}
	if err := cn.authenticate(ctx, mechanism); err != nil {
		return fmt.Errorf("log in with SASL %s: %w", mechanism.Name(), redact(err, password))
	}
	return nil
}

func (cn *conn) authenticate(ctx context.Context, mechanism sasl.Mechanism) error {
	msg, err := cn.roundTrip(&saslhandshake.Request{Mechanism: mechanism.Name()})
	if err != nil {
		return err
	}
	if res := msg.(*saslhandshake.Response); res.ErrorCode != 0 {
		return fmt.Errorf("this listener offers the mechanisms %q: %w", res.Mechanisms, kafka.Error(res.ErrorCode))
	}
	session, message, err := mechanism.Start(ctx)
	for done := false; !done && err == nil; {
		asked := time.Now()
		if msg, err = cn.roundTrip(&saslauthenticate.Request{AuthBytes: message}); err != nil {
			return fmt.Errorf("the broker hung up (check the credentials): %w", err)
		}
		res := msg.(*saslauthenticate.Response)
		if res.ErrorCode != 0 {
			return fmt.Errorf("the broker said %q (check the credentials): %w", res.ErrorMessage, kafka.Error(res.ErrorCode))
		}
		if ms := res.SessionLifetimeMs; ms > 0 {
			cn.expires = asked.Add(time.Duration(min(ms, 1<<40)) * time.Millisecond / 5 * 4)
		}
		done, message, err = session.Next(ctx, res.AuthBytes)
	}
	return err
}

// mechanism reads the password afresh. It returns that too, to be kept out of errors.
func (s *Login) mechanism(ctx context.Context) (sasl.Mechanism, string, error) {
	if s.Custom != nil {
		return s.Custom, "", nil
	}
	password, err := s.Password(ctx)
	if err != nil {
		return nil, "", fmt.Errorf("get the SASL password: %w", err)
	}
	if password == "" || strings.ContainsAny(password, "\x00\x01") {
		return nil, "", errors.New("the SASL password is empty, or holds control bytes")
	}
	switch s.Mechanism {
	case Plain:
		return plain.Mechanism{Username: s.Username, Password: password}, password, nil
	case OAuth:
		return bearer{token: password, extensions: s.Extensions}, password, nil
	}
	hash := scram.SHA256
	if s.Mechanism == SCRAM512 {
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
	name         string
	conversation *scram.ClientConversation
}

func (s scramLogin) Name() string { return s.name }

func (s scramLogin) Start(context.Context) (sasl.StateMachine, []byte, error) {
	first, err := s.conversation.Step("")
	return s, []byte(first), err
}

func (s scramLogin) Next(_ context.Context, challenge []byte) (bool, []byte, error) {
	reply, err := s.conversation.Step(string(challenge))
	return s.conversation.Done(), []byte(reply), err
}

// bearer is OAUTHBEARER (RFC 7628).
type bearer struct {
	token      string
	extensions map[string]string
}

func (bearer) Name() string { return OAuth }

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
