package integration_test

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/jmoiron/sqlx"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/postroom/postroom/admin"
	"github.com/postroom/postroom/inbox"
	"github.com/postroom/postroom/inbox/inboxtest"
	"github.com/postroom/postroom/internal/pg/sqlstate"
	"github.com/postroom/postroom/internal/testing/rig"
	"github.com/postroom/postroom/internal/testing/testenv"
	"github.com/postroom/postroom/once"
	"github.com/postroom/postroom/outbox"
	"github.com/postroom/postroom/retry"
)

func everyByte() string {
	all := make([]byte, 256)
	for i := range all {
		all[i] = byte(i)
	}
	return string(all)
}

func TestBinaryHeader_ArrivesWhereverItsMessageGoes(t *testing.T) {
	t.Parallel()
	r, value := rig.New(t, time.Hour), everyByte()
	dead, next := testenv.Topic(t, 1), testenv.Topic(t, 1)
	box, err := outbox.New(outbox.Config{Schema: r.Schema})
	testenv.Must(t, err)
	store, err := once.New(r.DB, once.Config{Schema: r.Schema, PollInterval: 20 * time.Millisecond, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	called := make(chan string, 10)
	charge, err := once.Declare(store, once.Spec[string, string]{Name: "binary", Call: func(ctx context.Context, _ once.Request[string]) (once.Result[string], error) {
		called <- outbox.Header(ctx, "bin")
		return once.Result[string]{}, nil
	}})
	testenv.Must(t, err)
	in, err := inbox.New(r.DB, "binary", inbox.Config{Schema: r.Schema, Propagate: []string{"bin"}, DeadLetterTopic: dead,
		PollInterval: 20 * time.Millisecond, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	in.Handle(inbox.Route{Topic: r.Topic}, func(ctx context.Context, tx *sqlx.Tx, m inbox.Message) error {
		if m.Attempt == 1 {
			return retry.Permanent(errors.New("not yet"))
		}
		return errors.Join(box.Enqueue(ctx, tx, outbox.Message{Topic: next}), charge.Submit(ctx, tx, once.Key(m.ID), "in"))
	})

	r.Enqueue(outbox.Message{Topic: r.Topic, ID: "go", Headers: map[string]string{"bin": value}},
		outbox.Message{Topic: r.Topic, ID: "scheduled", Headers: map[string]string{"bin": value}, DeliverAt: time.Now()})
	r.Do(`SELECT postroom.enqueue($1, 'p', message_id => 'sql', headers => jsonb_build_object('bin', jsonb_build_object('base64', encode($2, 'base64'))))`,
		r.Topic, []byte(value))
	r.StartRelay()
	r.Consume("binary", in)
	testenv.Go(t, store.Run)
	wantOn := func(topic string) {
		t.Helper()
		for _, record := range testenv.Read(t, testenv.Brokers(t), topic, func(all []*kgo.Record) bool { return len(all) >= 3 }) {
			got := ""
			for _, h := range record.Headers {
				if h.Key == "bin" {
					got = string(h.Value)
				}
			}
			if got != value {
				t.Errorf("topic %s has the header %q", topic, got)
			}
		}
	}
	wantOn(r.Topic)
	wantOn(dead)

	operator, err := admin.New(r.DB, admin.Config{Schema: r.Schema})
	testenv.Must(t, err)
	fixture, err := operator.Export(t.Context(), "parked:1")
	testenv.Must(t, err)
	file := filepath.Join(t.TempDir(), "case.json")
	testenv.Must(t, os.WriteFile(file, fixture, 0o600))
	replayed, err := inbox.New(r.DB, "fixture", inbox.Config{Schema: r.Schema, Logger: testenv.Logger(t)})
	testenv.Must(t, err)
	replayed.Handle(inbox.Route{}, func(_ context.Context, _ *sqlx.Tx, m inbox.Message) error {
		if m.Header("bin") != value {
			return errors.New("the header has changed")
		}
		return nil
	})
	inboxtest.New(t, replayed).DeliverFixture(file)

	_, err = operator.Act(t.Context(), admin.Redrive, admin.Filter{All: true}, admin.Intent{Why: "a test"})
	testenv.Must(t, err)
	wantOn(next)
	if got := <-called; got != value {
		t.Errorf("the operation has the header %q", got)
	}
}

func TestBinaryHeader_SQLRefusesWhatTheRelayCouldNotRead(t *testing.T) {
	t.Parallel()
	db := testenv.DB(t)
	for _, value := range []string{`1`, `null`, `["base64"]`, `{}`, `{"base64": null}`, `{"base64": 1234}`, `{"base64": "AA"}`, `{"base64": "A==="}`,
		`{"base64": "AA=A"}`, `{"base64": "AA A="}`, `{"base64": "-_-_"}`, `{"base64": "AAAA", "more": ""}`} {
		_, err := db.Exec(db.SQL(`SELECT postroom.enqueue('t', 'p', headers => $1)`), `{"h": `+value+`}`)
		if sqlstate.Of(err) != "22023" || !strings.Contains(err.Error(), `a value for "h"`) {
			t.Errorf("%s gives %v", value, err)
		}
	}
	for encoded, bytes := range map[string]int{"": 0, "AA==": 1, "AAA=": 2, `AA\nAA`: 3} {
		if got := db.Int(`SELECT postroom.headers_size($1)`, `{"h": {"base64": "`+encoded+`"}}`); got != bytes+9 {
			t.Errorf("%q counts for %d bytes, want %d", encoded, got, bytes+9)
		}
	}
}
