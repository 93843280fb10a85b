package pgio_test

import (
	"context"
	"testing"
	"time"

	"github.com/postroom/postroom/internal/run/wait"
	"github.com/postroom/postroom/internal/testing/testenv"
)

func TestSessionReceivesBetweenItsStatements(t *testing.T) {
	t.Parallel()
	db, channel, arrived := testenv.DirectDB(t), testenv.Name("channel"), wait.NewSignal()
	s, err := db.Connector.Session(t.Context(), func(got, payload string) {
		if got == channel && payload == "ring" {
			arrived.Wake()
		}
	})
	testenv.Must(t, err)
	defer s.Close()
	_, err = s.ExecContext(t.Context(), "LISTEN "+channel)
	testenv.Must(t, err)
	if woken, err := s.Receive(t.Context(), arrived, time.Millisecond); woken || err != nil {
		t.Fatalf("with no notification: %t, %v", woken, err)
	}
	for range 3 {
		db.Do(`SELECT pg_notify($1, 'ring')`, channel)
		if woken, err := s.Receive(t.Context(), arrived, testenv.Patience); !woken || err != nil {
			t.Fatalf("with a notification: %t, %v", woken, err)
		}
		testenv.Must(t, s.QueryRowContext(t.Context(), "SELECT 1").Scan(new(int)))
	}
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if _, err := s.Receive(ctx, nil, time.Hour); err == nil {
		t.Error("no error after its context ended")
	}
}
